#include "fabric/verbs/handles.hpp"

#include "memory/pin_limit.hpp"
#include "memory/pool/anonymous_pages.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <system_error>

namespace ibring::verbs {
namespace {

std::string cannot(const std::string& what, int error) {
    // Some providers negate the number.
    return fmt::format("cannot {}: {}", what, std::generic_category().message(std::abs(error)));
}

bool can_pin(ibv_pd* domain, std::size_t bytes) {
    const AnonymousPages pages = map_pages(bytes);
    return pages && Region(ibv_reg_mr(domain, pages.get(), bytes, IBV_ACCESS_LOCAL_WRITE)) != nullptr;
}

} // namespace

Error resource_error(const std::string& device, const std::string& what, int error) {
    if (const auto limit = locked_memory_limit(); limit && error == ENOMEM) {
        return {device,
                fmt::format("{}; the locked-memory limit is {} KiB", cannot(what, error), *limit / 1024),
                "raise it with ulimit -l, in /etc/security/limits.conf, or in the batch system's daemon"};
    }
    if (error == EMFILE) {
        return {device, cannot(what, error), "raise the limit on open files with ulimit -n"};
    }
    return {
        device, cannot(what, error),
        "look for the driver's reason in dmesg, and compare ibring-info's limits with the queue parameters"};
}

// Drivers say ENOMEM both for the locked-memory limit and for their own limit on queue pairs. irdma says
// EOVERFLOW for the latter.
Shortage queue_pair_refusal(ibv_pd* domain, const std::string& device, int error, std::size_t bytes,
                            std::uint32_t device_limit) {
    const std::string what = "make a queue pair";
    if (error != ENOMEM && error != ENOSPC && error != EAGAIN && error != EOVERFLOW) {
        return {Shortage::Kind::other, resource_error(device, what, error)};
    }
    if (error == ENOMEM && locked_memory_limit() && !can_pin(domain, bytes)) {
        return {Shortage::Kind::locked_memory, resource_error(device, what, error)};
    }
    return {
        Shortage::Kind::queue_pairs,
        {device,
         fmt::format("the device has no queue pair left; its limit is {} for the whole host", device_limit),
         fewer_queue_pairs}};
}

Error passing_error(const std::string& device, const std::string& what, int error) {
    return {device, cannot(what, error), ""};
}

bool set_state(ibv_qp* queue_pair, ibv_qp_state state) {
    ibv_qp_attr to{};
    to.qp_state = state;
    return ibv_modify_qp(queue_pair, &to, IBV_QP_STATE) == 0;
}

void make_nonblocking(int fd) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

} // namespace ibring::verbs
