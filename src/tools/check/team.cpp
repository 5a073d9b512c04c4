#include "tools/check/team.hpp"

#include "common/os.hpp"
#include "ibring/error.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace ibring::check {
namespace {

/// TCP may run over the very link that drops large frames. Each piece is acknowledged before the next.
constexpr std::size_t piece = 1024;
constexpr std::uint64_t longest_message = 1 << 20;
enum Tag { length_tag, piece_tag, order_tag };

constexpr const char* choose_network =
    "see that the hosts reach each other by TCP; --mca btl_tcp_if_include names the network to use";

/// Ends the process unless it is destroyed in time. MPI's start and its collectives cannot be given up.
class Watchdog {
public:
    explicit Watchdog(std::chrono::seconds patience)
        : thread_([patience](const std::stop_token& stop) {
              std::mutex mutex;
              std::unique_lock lock(mutex);
              std::condition_variable_any().wait_for(lock, stop, patience, [] { return false; });
              if (!stop.stop_requested()) {
                  fmt::print(stderr,
                             "ibring-check on {}: the ranks have not met within {} s.\n  Remedy: {}.\n",
                             host_name(), patience.count(), choose_network);
                  std::_Exit(2);
              }
          }) {}

private:
    std::jthread thread_;
};

} // namespace

Team::Team(std::chrono::seconds patience) : patience_(patience) {
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", "self,tcp", 1);
    setenv("OMPI_MCA_coll", "^hcoll,ucc,han", 1);
    const Watchdog watchdog(patience);
    MPI_Init(nullptr, nullptr);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int number = 0;
    MPI_Comm_rank(host, &number);
    MPI_Comm_free(&host);
    MPI_Comm_split(MPI_COMM_WORLD, number == 0 ? 0 : MPI_UNDEFINED, 0, &members_);
    if (is_member()) {
        MPI_Comm_size(members_, &number);
        size_ = static_cast<std::size_t>(number);
        MPI_Comm_rank(members_, &number);
        index_ = static_cast<std::size_t>(number);
    }
}

void Team::await(MPI_Request& request, std::size_t other, bool for_ever) {
    using namespace std::chrono;
    const auto start = steady_clock::now();
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
        const auto waited = steady_clock::now() - start;
        if (!for_ever && waited > patience_) {
            throw Error(
                "",
                fmt::format("host number {} of the job has not answered for {} s", other, patience_.count()),
                std::string(choose_network) + "; or raise --timeout");
        }
        if (chore_) {
            chore_();
        }
        std::this_thread::sleep_for(waited < 2ms ? 50us : 500us);
    }
}

void Team::send(std::size_t to, const Message& message) {
    const std::uint64_t length = message.size();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(&length, 1, MPI_UINT64_T, static_cast<int>(to), length_tag, members_, &request);
    await(request, to);
    for (std::size_t offset = 0; offset < length; offset += piece) {
        MPI_Issend(&message[offset], static_cast<int>(std::min(piece, length - offset)), MPI_BYTE,
                   static_cast<int>(to), piece_tag, members_, &request);
        await(request, to);
    }
}

Message Team::receive(std::size_t from) {
    std::uint64_t length = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&length, 1, MPI_UINT64_T, static_cast<int>(from), length_tag, members_, &request);
    await(request, from);
    if (length > longest_message) {
        throw Error("", fmt::format("host number {} of the job talks nonsense", from),
                    "install the same release of ibring on every host");
    }
    Message message(length);
    for (std::size_t offset = 0; offset < length; offset += piece) {
        MPI_Irecv(&message[offset], static_cast<int>(std::min(piece, length - offset)), MPI_BYTE,
                  static_cast<int>(from), piece_tag, members_, &request);
        await(request, from);
    }
    return message;
}

void Team::send_order(std::size_t to, std::uint64_t order) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(&order, 1, MPI_UINT64_T, static_cast<int>(to), order_tag, members_, &request);
    await(request, to);
}

std::uint64_t Team::receive_order() {
    std::uint64_t order = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&order, 1, MPI_UINT64_T, 0, order_tag, members_, &request);
    await(request, 0, true);
    return order;
}

void Team::finish() {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    await(request, 0, true);
    if (is_member()) {
        MPI_Comm_free(&members_);
    }
    MPI_Finalize();
}

} // namespace ibring::check
