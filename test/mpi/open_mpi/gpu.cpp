// Messages, gets and puts in the memory of test_accelerator.cpp, which faults if the CPU touches it.
#include "mca/opal_prelude.hpp"
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"
#include "support/window.hpp"

#include <mpi-ext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

extern "C" {
#include <opal/constants.h>
#include <opal/mca/accelerator/accelerator.h>
}

using namespace mpitest;

namespace {

enum class Memory { host, gpu };
enum class Layout { contiguous, strided };

constexpr int no_device = MCA_ACCELERATOR_NO_DEVICE_ID;
constexpr std::size_t margin = 64;
constexpr std::byte untouched{0xa5};

/// `size` bytes of data in either memory. Strided data has a gap after each run. The gaps, and a margin at
/// each end, must stay untouched.
class Data {
public:
    Data(Memory memory, std::size_t size, Layout layout = Layout::contiguous)
        : size_(size), run_(layout == Layout::strided ? run_for(size) : size),
          stride_(layout == Layout::strided ? run_ + 4 : size),
          image_(2 * margin + size / run_ * stride_, untouched), start_(image_.data()) {
        if (memory == Memory::gpu) {
            void* address = nullptr;
            CHECK(opal_accelerator.mem_alloc(no_device, &address, image_.size()) == OPAL_SUCCESS);
            start_ = static_cast<std::byte*>(address);
            copy(start_, image_.data());
        }
        MPI_Type_vector(static_cast<int>(size / run_), static_cast<int>(run_), static_cast<int>(stride_),
                        MPI_BYTE, &type_);
        MPI_Type_commit(&type_);
    }
    Data(const Data&) = delete;
    Data& operator=(const Data&) = delete;
    ~Data() { MPI_Type_free(&type_); }

    [[nodiscard]] void* address() const { return start_ + margin; }
    [[nodiscard]] MPI_Datatype type() const { return type_; }

    void fill(Seed seed) {
        const Buffer packed(size_);
        mpitest::fill(packed.bytes(), seed);
        for (std::size_t run = 0; run < size_ / run_; ++run) {
            std::copy_n(packed.data() + run * run_, run_, &image_[margin + run * stride_]);
        }
        copy(start_, image_.data());
    }

    /// Against the first bytes of a pattern of `sent` bytes.
    void verify(Seed seed, std::size_t sent = 0) {
        const Buffer expected(std::max(size_, sent));
        mpitest::fill(expected.bytes(), seed);
        copy(image_.data(), start_);
        const auto check_untouched = [&](std::size_t from, std::size_t to) {
            CHECK(std::all_of(image_.data() + from, image_.data() + to,
                              [](std::byte byte) { return byte == untouched; }));
        };
        check_untouched(0, margin);
        for (std::size_t run = 0; run < size_ / run_; ++run) {
            const std::size_t at = margin + run * stride_;
            CHECK_THAT(std::memcmp(&image_[at], expected.data() + run * run_, run_), ==, 0);
            check_untouched(at + run_, at + stride_);
        }
        check_untouched(image_.size() - margin, image_.size());
    }

private:
    /// Divides `size`, which is a multiple of 8.
    static std::size_t run_for(std::size_t size) { return size % (8 * kib) == 0 ? 4 * kib : 4; }

    void copy(std::byte* to, const std::byte* from) const {
        if (to != from) {
            opal_accelerator.mem_copy(no_device, no_device, to, from, image_.size(),
                                      MCA_ACCELERATOR_TRANSFER_UNSPEC);
        }
    }

    std::size_t size_;
    std::size_t run_;
    std::size_t stride_;
    std::vector<std::byte> image_; ///< The data itself, or a copy of what the GPU has.
    std::byte* start_;
    MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

/// Counts the copies to and from the GPU while it lives.
class CopyCount {
public:
    CopyCount() {
        copies = 0;
        inner = opal_accelerator.mem_copy;
        opal_accelerator.mem_copy = [](auto... arguments) {
            ++copies;
            return inner(arguments...);
        };
    }
    ~CopyCount() { opal_accelerator.mem_copy = inner; }

    static inline std::atomic<std::size_t> copies = 0;

private:
    static inline opal_accelerator_base_module_memcpy_fn_t inner = nullptr;
};

void send_one(Memory from, Layout sent, Memory to, Layout received, std::size_t size) {
    const Seed seed = seed_of(from, sent, to, received, size);
    Data data(leads() ? from : to, size, leads() ? sent : received);
    if (leads()) {
        data.fill(seed);
        MPI_Send(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    data.verify(seed);
}

/// Starts `count` messages to every other rank and as many from it, in every pairing of memories.
void exchange_with_all(int count, std::size_t size, int tag) {
    std::deque<Data> out;
    std::deque<Data> in;
    std::vector<Seed> expected;
    std::vector<MPI_Request> requests;
    for (int peer = 0; peer < ranks(); ++peer) {
        for (int index = 0; index < count && peer != rank(); ++index) {
            Data& source = out.emplace_back(index % 3 == 0 ? Memory::host : Memory::gpu, size);
            Data& sink = in.emplace_back(index % 3 == 1 ? Memory::host : Memory::gpu, size);
            source.fill(seed_of(rank(), peer, index, tag));
            expected.push_back(seed_of(peer, rank(), index, tag));
            MPI_Isend(source.address(), 1, source.type(), peer, tag, MPI_COMM_WORLD,
                      &requests.emplace_back());
            MPI_Irecv(sink.address(), 1, sink.type(), peer, tag, MPI_COMM_WORLD, &requests.emplace_back());
        }
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    for (std::size_t index = 0; index < in.size(); ++index) {
        in[index].verify(expected[index]);
    }
}

int class_of(int result) {
    int error = MPI_SUCCESS;
    MPI_Error_class(result, &error);
    return error;
}

} // namespace

// From 8 bytes to as many MiB as the argument says.
SCENARIO(gpu_messages) {
    const std::size_t longest = argument_or(64) * mib;
    for (const std::size_t size : {std::size_t{8}, std::size_t{256}, 4 * kib, 8 * kib + 8, 24 * kib, 72 * kib,
                                   mib, 2 * mib + 8 * kib, longest}) {
        for (const auto& [from, to] :
             {std::pair{Memory::gpu, Memory::host}, std::pair{Memory::host, Memory::gpu},
              std::pair{Memory::gpu, Memory::gpu}}) {
            for (const Layout sent : {Layout::contiguous, Layout::strided}) {
                for (const Layout received : {Layout::contiguous, Layout::strided}) {
                    send_one(from, sent, to, received, size);
                }
            }
        }
    }
}

SCENARIO(gpu_send_modes) {
    std::vector<std::byte> room(2 * mib);
    MPI_Buffer_attach(room.data(), static_cast<int>(room.size()));
    for (const auto send : {MPI_Ssend, MPI_Bsend}) {
        for (const std::size_t size : {std::size_t{8}, 4 * kib, mib}) {
            Data data(Memory::gpu, size);
            if (leads()) {
                data.fill(size);
                send(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
            data.verify(size);
        }
    }
    void* detached = nullptr;
    int size = 0;
    MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

// A long message takes one copy for each MiB at each end, and goes by RDMA.
SCENARIO(gpu_pieces) {
    constexpr std::size_t pieces = 9;
    for (const Memory from : {Memory::gpu, Memory::host}) {
        Data data(leads() ? from : Memory::gpu, pieces * mib);
        if (leads()) {
            data.fill(1);
        }
        const ibring::Counters before = counters();
        MPI_Barrier(MPI_COMM_WORLD);
        {
            const CopyCount count;
            leads()
                ? MPI_Send(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD)
                : MPI_Recv(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK_THAT(CopyCount::copies.load(), ==, leads() && from == Memory::host ? 0 : pieces);
        const ibring::Counters cost = since(before);
        CHECK_THAT(cost.puts, ==, leads() && from == Memory::gpu ? pieces : 0);
        CHECK_THAT(cost.gets, ==, !leads() && from == Memory::host ? pieces : 0);
        data.verify(1);
    }
}

// With as many threads as the argument says.
SCENARIO(gpu_all_at_once) {
    std::vector<std::jthread> threads;
    for (int thread = 1; thread < static_cast<int>(argument_or(1)); ++thread) {
        threads.emplace_back(exchange_with_all, 3, mib + 8, thread);
    }
    exchange_with_all(6, 2 * mib + 8, 0);
}

SCENARIO(gpu_short_receive) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (const Memory from : {Memory::gpu, Memory::host}) {
        Data data(leads() ? from : Memory::gpu, leads() ? 3 * mib : mib + 8);
        if (leads()) {
            data.fill(1);
            CHECK(MPI_Send(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD) == MPI_SUCCESS);
        } else {
            CHECK_THAT(class_of(MPI_Recv(data.address(), 1, data.type(), partner(), 0, MPI_COMM_WORLD,
                                         MPI_STATUS_IGNORE)),
                       ==, MPI_ERR_TRUNCATE);
        }
        data.verify(1, 3 * mib);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

// From 8 bytes to as many MiB as the argument says.
SCENARIO(gpu_origins) {
    const std::size_t longest = argument_or(64) * mib;
    const Window window(Kind::created, longest);
    for (const std::size_t size : {std::size_t{8}, std::size_t{256}, 24 * kib, mib + 8 * kib, longest}) {
        for (const Layout layout : {Layout::contiguous, Layout::strided}) {
            const int count = static_cast<int>(size);
            Data origin(Memory::gpu, size, layout);
            origin.fill(seed_of(size, layout, rank()));
            window.epoch(Sync::lock_all, [&] {
                MPI_Put(origin.address(), 1, origin.type(), partner(), 0, count, MPI_BYTE, window);
            });
            verify(window.bytes().first(size), seed_of(size, layout, partner()));

            fill(window.bytes().first(size), seed_of(size, rank()));
            window.epoch(Sync::fence, [&] {
                MPI_Get(origin.address(), 1, origin.type(), partner(), 0, count, MPI_BYTE, window);
            });
            origin.verify(seed_of(size, partner()));
        }
    }
}

// osc/rdma combines on the host, but hands the terms of a replacement straight to the BTL.
SCENARIO(gpu_replace) {
    const Window window(Kind::created, 40 * kib);
    for (const std::size_t size : {std::size_t{64}, 40 * kib}) {
        const int count = static_cast<int>(size);
        Data origin(Memory::gpu, size);
        origin.fill(seed_of(size, rank()));
        window.epoch(Sync::lock_all, [&] {
            MPI_Accumulate(origin.address(), count, MPI_BYTE, partner(), 0, count, MPI_BYTE, MPI_REPLACE,
                           window);
        });
        verify(window.bytes().first(size), seed_of(size, partner()));
    }
}

SCENARIO(gpu_window) {
    const Data data(Memory::gpu, 4 * kib);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(data.address(), 4 * kib, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fail("a window was made in GPU memory");
}

// Under ULFM. The last rank offers two messages from its GPU, and dies without serving any piece of them.
SCENARIO(gpu_sender_dies) {
    const int victim = ranks() - 1;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const Data first(Memory::gpu, 6 * mib);
    const Data second(Memory::gpu, 6 * mib);
    std::array<MPI_Request, 2> requests{};
    all_to_all(8, 0);
    if (rank() == victim) {
        MPI_Isend(first.address(), 1, first.type(), 0, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(second.address(), 1, second.type(), 0, 1, MPI_COMM_WORLD, &requests[1]);
        int pid = getpid();
        MPI_Send(&pid, 1, MPI_INT, 0, 2, MPI_COMM_WORLD);
        progress_for_ms(60'000);
    } else if (rank() == 0) {
        int pid = 0;
        MPI_Recv(&pid, 1, MPI_INT, victim, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        kill(pid, SIGKILL);
        MPI_Irecv(first.address(), 1, first.type(), victim, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(second.address(), 1, second.type(), victim, 1, MPI_COMM_WORLD, &requests[1]);
        for (MPI_Request& request : requests) {
            CHECK_THAT(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)), ==, MPIX_ERR_PROC_FAILED);
        }
    }
    CHECK_THAT(class_of(MPI_Ssend(nullptr, 0, MPI_BYTE, victim, 9, MPI_COMM_WORLD)), ==,
               MPIX_ERR_PROC_FAILED);
}
