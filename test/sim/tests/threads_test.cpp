// Real threads inside the transport, one at a time. One mutex serves both ranks and
// their network, because the simulated devices run on whichever thread holds it.
#include "sim/cluster/cluster.hpp"
#include "sim/cluster/pages.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <set>
#include <thread>

namespace ibring::sim {
namespace {

using Enter = std::lock_guard<std::mutex>;

/// Goes around a callback's own work.
class Leave {
public:
    explicit Leave(std::mutex& mutex) : mutex_(mutex) { mutex_.unlock(); }
    ~Leave() { mutex_.lock(); }
    Leave(const Leave&) = delete;
    Leave& operator=(const Leave&) = delete;

private:
    std::mutex& mutex_;
};

constexpr std::uint8_t threads_per_rank = 3;

/// An operation on a thread's stack, which any thread may finish.
template <typename Base>
struct Blocking : Base {
    explicit Blocking(std::mutex& lock) : mutex(lock) {
        this->done = [](Operation& operation, Status ending) {
            auto& self = static_cast<Blocking&>(operation);
            const Leave unlocked(self.mutex);
            EXPECT_EQ(ending, Status::ok);
            self.finished = true;
            std::this_thread::yield();
        };
    }

    std::mutex& mutex;
    std::atomic<bool> finished = false;
};

class Threads : public testing::Test {
protected:
    void start(const Device& device) {
        ProcessSpec spec;
        spec.settings.ring_size = 2 * kib;
        spec.settings.receive_window = 4;
        spec.settings.chunk_size = 4 * kib;
        spec.settings.cache = CacheMode::off;
        spec.settings.progress_thread = false;
        cluster.emplace(Model{device, {}, {.jitter = 1us, .fragments = true}});
        for (int rank = 0; rank < 2; ++rank) {
            cluster->add(spec).pause(1000h); // Only the test's threads poll.
        }
    }

    void on_all_threads(const std::function<void(Process&, std::uint8_t thread)>& body) {
        std::atomic<int> working = 2 * threads_per_rank;
        std::vector<std::jthread> threads;
        for (PeerId rank = 0; rank < 2; ++rank) {
            for (std::uint8_t thread = 0; thread < threads_per_rank; ++thread) {
                threads.emplace_back([&, rank, thread] {
                    body((*cluster)[rank], thread);
                    --working;
                    poll_until((*cluster)[rank], [&] { return working == 0; });
                });
            }
        }
    }

    /// Virtual time stands still unless a thread moves it, and each rank has its turn before any time-out.
    void poll_until(Process& process, const std::function<bool()>& reached) {
        while (!reached()) {
            {
                const Enter lock(mutex);
                cluster->network.clock.run_for(200ns);
                process.progress();
            }
            std::this_thread::yield();
        }
    }

    template <typename Base>
    void start_and_wait(Process& process, Blocking<Base>& operation) {
        {
            const Enter lock(mutex);
            process.engine().start(process.peer(1 - process.id()), operation);
        }
        poll_until(process, [&] { return operation.finished.load(); });
    }

    void exchange_messages(const Device& device);
    void use_windows(const Device& device);

    std::mutex mutex;
    std::array<Pages, 2> windows{Pages(64 * kib, {}), Pages(64 * kib, {})};
    std::optional<Cluster> cluster;
};

void Threads::exchange_messages(const Device& device) {
    constexpr std::size_t messages = 150;
    const auto content = [](std::uint8_t thread, std::size_t number) {
        return noise(number * 37 % 700, number * threads_per_rank + thread);
    };
    std::array<std::array<std::atomic<std::size_t>, threads_per_rank>, 2> received{};
    start(device);
    for (PeerId rank = 0; rank < 2; ++rank) {
        (*cluster)[rank].on_message = [&, rank](Peer&, std::uint8_t thread, Bytes payload) {
            const std::size_t number =
                received[rank][thread]++; // The order is that of entering the callback.
            const Leave unlocked(mutex);
            std::this_thread::yield();
            EXPECT_TRUE(same_bytes(payload, content(thread, number)));
        };
    }
    on_all_threads([&](Process& process, std::uint8_t thread) {
        for (std::size_t number = 0; number < messages; ++number) {
            Blocking<Message> message(mutex);
            message.tag = thread;
            message.parts[0] = content(thread, number);
            if (const Enter lock(mutex); process.engine().send(process.peer(1 - process.id()), message)) {
                continue;
            }
            poll_until(process, [&] { return message.finished.load(); });
        }
        poll_until(process, [&] { return received[process.id()][thread] == messages; });
    });
    EXPECT_GT((*cluster)[0].counters.ring_receives, 0);
    EXPECT_GT((*cluster)[0].counters.queue_receives, 0);
}

void Threads::use_windows(const Device& device) {
    constexpr std::size_t rounds = 20;
    constexpr std::size_t length = 10'000;
    start(device);
    std::array<Handle, 2> handles{};
    for (PeerId rank = 0; rank < 2; ++rank) {
        const Pages& window = windows[rank];
        handles[rank] =
            (*cluster)[rank].engine().offer(window.data(), window.size(), RegionUse::window, nullptr)->handle;
    }
    std::array<std::set<std::uint64_t>, 2> tickets;
    on_all_threads([&](Process& process, std::uint8_t thread) {
        const Handle& handle = handles[1 - process.id()];
        const auto transfer = [&](Transfer::Direction direction, std::vector<std::byte>& local) {
            Blocking<Transfer> operation(mutex);
            operation.direction = direction;
            operation.local = local.data();
            operation.remote = handle.base + 8 + thread * length;
            operation.length = length;
            operation.handle = &handle;
            start_and_wait(process, operation);
        };
        for (std::size_t round = 0; round < rounds; ++round) {
            const Bytes content = noise(length, round * threads_per_rank + thread);
            std::vector<std::byte> out(content.begin(), content.end());
            std::vector<std::byte> back(length);
            transfer(Transfer::Direction::put, out);
            transfer(Transfer::Direction::get, back);
            EXPECT_TRUE(same_bytes(back, content));

            Blocking<Atomic> atomic(mutex);
            atomic.operands.value = 1;
            atomic.remote = handle.base;
            atomic.handle = &handle;
            start_and_wait(process, atomic);
            const Enter lock(mutex);
            tickets[process.id()].insert(atomic.result);
        }
    });
    for (const auto& drawn : tickets) {
        EXPECT_EQ(drawn.size(), rounds * threads_per_rank);
        EXPECT_EQ(*drawn.rbegin(), drawn.size() - 1);
    }
}

TEST_F(Threads, FirstSendsAtOnceKeepEachThreadsOrder) {
    exchange_messages(roce);
}

TEST_F(Threads, MessagesOnIwarp) {
    exchange_messages(iwarp);
}

TEST_F(Threads, MessagesThroughMappedRings) {
    exchange_messages(shared_memory);
}

TEST_F(Threads, TransfersAndDeviceAtomics) {
    use_windows(infiniband);
}

TEST_F(Threads, TransfersAndAtomicsByMessage) {
    use_windows(iwarp);
}

} // namespace
} // namespace ibring::sim
