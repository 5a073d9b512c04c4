// What must go on while a rank is outside MPI.
#include "memory/process_status.hpp"
#include "support/counters.hpp"
#include "support/flag.hpp"
#include "support/stream.hpp"
#include "support/window.hpp"

#include <atomic>
#include <vector>

using namespace mpitest;

namespace {

/// Starts `count` sends of new buffers, which the other end takes with `receive_all`.
class Sends {
public:
    using Start = decltype(&MPI_Isend);

    Sends(Start start, std::size_t count, std::size_t size, int to, MPI_Comm comm = MPI_COMM_WORLD)
        : buffer_(count * size), requests_(count) {
        for (std::size_t i = 0; i < count; ++i) {
            const Bytes bytes = buffer_.bytes().subspan(i * size, size);
            fill(bytes, i);
            start(bytes.data(), static_cast<int>(size), MPI_BYTE, to, 0, comm, &requests_[i]);
        }
    }
    void wait() { MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE); }
    void let_go() {
        for (MPI_Request& request : requests_) {
            MPI_Request_free(&request);
        }
    }

private:
    Buffer buffer_;
    std::vector<MPI_Request> requests_;
};

void receive_all(std::size_t count, std::size_t size, int from, MPI_Comm comm = MPI_COMM_WORLD) {
    for (std::size_t i = 0; i < count; ++i) {
        receive(Buffer(size).bytes(), i, from, 0, comm);
    }
}

/// The leader's sends must arrive while it is away, and end while the receiver is.
void take_turns_away(Sends::Start start, std::size_t count, std::size_t size) {
    const Flag received;
    const Flag sends_ended;
    if (leads()) {
        Sends sends(start, count, size, partner());
        received.await_outside_mpi();
        sends.wait();
        sends_ended.raise();
    } else {
        receive_all(count, size, partner());
        received.raise();
        sends_ended.await_outside_mpi();
    }
}

/// The CPU time of this process's threads whose names ibring has given.
std::chrono::nanoseconds time_of_ibring_threads(int& threads) {
    std::chrono::nanoseconds total{};
    threads = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        if (name == "ibring-progress" || name == "ibring-verbs" || name == "ibring-watch") {
            std::int64_t nanoseconds = 0;
            CHECK(bool(std::ifstream(task.path() / "schedstat") >> nanoseconds));
            total += std::chrono::nanoseconds(nanoseconds);
            ++threads;
        }
    }
    return total;
}

} // namespace

// The receiver's answers are a backlog too: more of them than a window, and then more than a ring holds.
SCENARIO(acks_wait_for_receiver) {
    take_turns_away(MPI_Issend, 32, 8);
    take_turns_away(MPI_Isend, 32, 100 * kib);
    take_turns_away(MPI_Issend, 5000, 8);
}

SCENARIO(fresh_buffers_leave) {
    for (const std::size_t size : {12 * kib, 256 * kib, 9 * mib}) {
        take_turns_away(MPI_Isend, 1, size);
    }
}

// The follower polls only after its receive has started, so a send must have started it.
SCENARIO(sends_start_receives) {
    constexpr std::size_t size = 256 * kib;
    const Flag announced;
    ping_pong(200, partner());
    const Buffer in(size);
    std::vector<Sends> sends;
    MPI_Request receiving = MPI_REQUEST_NULL;
    std::size_t sent = 0;
    const ibring::Counters before = counters();
    MPI_Barrier(MPI_COMM_WORLD);
    if (leads()) {
        announced.await_outside_mpi();
        Sends(MPI_Isend, 1, size, partner()).wait();
        MPI_Recv(&sent, sizeof sent, MPI_BYTE, partner(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (; sent != 0; --sent) {
            receive_all(1, size, partner());
        }
        return;
    }
    MPI_Irecv(in.data(), in.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &receiving);
    announced.raise();
    while (since(before).gets == 0) {
        sleep_ms(20);
        sends.emplace_back(MPI_Isend, 1, size, partner());
    }
    sent = sends.size();
    MPI_Send(&sent, sizeof sent, MPI_BYTE, partner(), 1, MPI_COMM_WORLD);
    MPI_Wait(&receiving, MPI_STATUS_IGNORE);
    verify(in.bytes(), 0);
    for (Sends& one : sends) {
        one.wait();
    }
}

SCENARIO(held_isends) {
    const Flag received;
    ping_pong(100, partner());
    if (leads()) {
        Sends sends(MPI_Isend, 8, 8, partner());
        sends.let_go();
        received.await_outside_mpi();
    } else {
        receive_all(8, 8, partner());
        received.raise();
    }
}

// Rank 0 takes no message until its window has changed.
SCENARIO(lock_behind_sends) {
    constexpr std::size_t messages = 10;
    const Window window(Kind::created, 8);
    const Buffer buffer(8);
    if (rank() == 0) {
        while (std::atomic_ref(*window.words()).load() == 0) {
            sleep_ms(2);
        }
        for (int sender = 1; sender < ranks(); ++sender) {
            receive_all(messages, 8, sender);
        }
        return;
    }
    for (Seed seed = 0; seed < messages; ++seed) {
        send(buffer.bytes(), seed, 0);
    }
    if (rank() == ranks() - 1) {
        const std::int64_t one = 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&one, 1, MPI_INT64_T, 0, window.at(0), 1, MPI_INT64_T, window);
        MPI_Win_unlock(0, window);
    }
}

// Locks live with the lowest rank of a host, so the bystanders must be away too. All watch their own windows.
SCENARIO(lock_while_all_sleep) {
    const Window window(Kind::created, 16);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank() != ranks() - 1) {
        while (std::atomic_ref(window.words()[1]).load() == 0) {
            sleep_ms(2);
        }
        CHECK_THAT(window.words()[0], ==, 7 + rank());
        return;
    }
    sleep_ms(100);
    for (const MPI_Aint offset : {0, 8}) {
        for (int target = ranks() - 2; target >= 0; --target) {
            const std::int64_t value = 7 + target;
            MPI_Win_lock(offset == 0 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window);
            MPI_Accumulate(&value, 1, MPI_INT64_T, target, window.at(target, offset), 1, MPI_INT64_T, MPI_SUM,
                           window);
            MPI_Win_unlock(target, window);
        }
    }
}

SCENARIO(get_behind_messages) {
    constexpr std::size_t count = 16;
    constexpr std::size_t size = 2 * mib + 4096;
    const Window window(Kind::created, 8);
    const Flag got;
    *window.words() = 42;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (leads()) {
        Sends sends(MPI_Isend, count, size, partner());
        MPI_Send(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD);
        got.await_outside_mpi();
        sends.wait();
    } else {
        const Buffer sink(count * size);
        std::vector<MPI_Request> requests(count);
        for (std::size_t i = 0; i < count; ++i) {
            MPI_Irecv(sink.data() + i * size, size, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Recv(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        std::int64_t word = 0;
        MPI_Get(&word, 1, MPI_INT64_T, partner(), window.at(partner()), 1, MPI_INT64_T, window);
        MPI_Win_flush(partner(), window);
        CHECK_THAT(word, ==, 42);
        got.raise();
        MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
        for (std::size_t i = 0; i < count; ++i) {
            verify(sink.bytes().subspan(i * size, size), i);
        }
    }
    MPI_Win_unlock_all(window);
}

// Reading a counter makes no progress.
SCENARIO(freed_stays_pinned) {
    constexpr std::size_t size = 2 * mib;
    constexpr std::size_t count = 12;
    const std::uint64_t limit = counters().pinned_bytes + count * size / 3;
    {
        const Buffer buffer(count * size);
        for (std::size_t use = 0; use < 3 * count; ++use) {
            const Bytes part = buffer.bytes().subspan(use % count * size, size);
            leads() ? send(part, use, partner()) : receive(part, use, partner());
        }
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_THAT(counters().pinned_bytes, >, count * size);
    }
    while (counters().pinned_bytes > limit || status_bytes("VmPin") > limit) {
        sleep_ms(2);
    }
}

// The argument is how many seconds to sleep.
SCENARIO(idle_threads) {
    ping_pong(100, partner());
    int threads = 0;
    const auto before = time_of_ibring_threads(threads);
    sleep_ms(1000 * argument_or(10));
    const auto used =
        std::chrono::duration_cast<std::chrono::microseconds>(time_of_ibring_threads(threads) - before);
    fmt::print("rank {}: {} threads used {} us\n", rank(), threads, used.count());
    CHECK_THAT(threads, >=, 2);
    CHECK_THAT(used.count(), <, 10'000);
}

// Erroneous, and common. With an argument, the two have talked before.
SCENARIO(unreceived) {
    ping_pong(argument().empty() ? 1 : 100, partner()); // The latter earns a link and a ring.
    if (leads()) {
        static Sends sends(MPI_Isend, 500, 1000, partner());
        sends.let_go();
    }
}

// MPI_Comm_disconnect makes no progress while it waits, and the child enters it with a backlog of answers.
SCENARIO(disconnect_hang) {
    MPI_Comm other = MPI_COMM_NULL;
    MPI_Comm_get_parent(&other);
    const std::size_t size = argument_or(8);
    if (other != MPI_COMM_NULL) {
        MPI_Recv(nullptr, 0, MPI_BYTE, 0, 1, other, MPI_STATUS_IGNORE);
        receive_all(32, size, 0, other);
    } else {
        other = spawn(fmt::format("disconnect_hang={}", size), 1, MPI_COMM_SELF);
        Sends sends(MPI_Issend, 32, size, 0, other);
        MPI_Send(nullptr, 0, MPI_BYTE, 0, 1, other);
        sleep_ms(300);
        sends.wait();
    }
    MPI_Comm_disconnect(&other);
}
