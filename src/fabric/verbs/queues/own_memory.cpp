#include "fabric/verbs/queues/own_memory.hpp"

#include "memory/pin_limit.hpp"

#include <bit>

namespace ibring::verbs {
namespace {

constexpr std::size_t completion_size = 64;
/// A send request's headers. Its inline bytes follow.
constexpr std::size_t request_size = 64;
constexpr std::size_t receive_size = 32;
/// Drivers round a queue up to a power of two, and some keep one entry empty.
std::size_t ring_bytes(std::size_t entries, std::size_t entry_size) {
    return entries == 0 ? 0 : std::bit_ceil(entries * entry_size);
}

} // namespace

OwnMemory::OwnMemory(std::size_t pinned_limit)
    : limit_(
          std::min(locked_memory_limit().value_or(SIZE_MAX), pinned_limit != 0 ? pinned_limit : SIZE_MAX)) {}

std::size_t OwnMemory::affordable_completions(std::size_t queues) const {
    return std::bit_floor(std::max<std::size_t>(limit_ / 16 / queues / completion_size, 1)) - 1;
}

std::size_t completion_queue_bytes(std::size_t entries) {
    return align_up(ring_bytes(entries + 1, completion_size), page_size());
}

std::size_t shared_queue_bytes(std::size_t entries) {
    return align_up(ring_bytes(entries + 1, receive_size), page_size());
}

std::size_t queue_pair_bytes(const ibv_qp_cap& shape) {
    return align_up(ring_bytes(shape.max_send_wr, request_size + shape.max_inline_data) +
                        ring_bytes(shape.max_recv_wr, receive_size),
                    page_size());
}

OwnPages::OwnPages(OwnMemory& account, ibv_pd* domain, const std::string& port, std::size_t length,
                   int access)
    : pages_(map_pages(align_up(length, page_size()))),
      charge_(account.charge(align_up(length, page_size()))) {
    // Not the macro, which picks another entry point for flags that are not constant.
    region_.reset(pages_ ? (ibv_reg_mr)(domain, pages_.get(), length, access) : nullptr);
    if (!region_) {
        const int error = errno;
        throw Shortage(error == ENOMEM ? Shortage::Kind::locked_memory : Shortage::Kind::other,
                       resource_error(port, "register the fabric's own buffers", error));
    }
}

} // namespace ibring::verbs
