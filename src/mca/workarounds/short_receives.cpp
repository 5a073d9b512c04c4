// Every Open MPI: ob1 asks a BTL to read the whole of a long message, however short the receive buffer is.
//
// Only ob1's request knows the buffer's size. The way to it leads through ob1's record of the read, whose
// header is private. But the remote handle that btl_get is given lies at the end of that record, and three of
// the fields before it repeat btl_get's arguments. So every read proves the layout before relying on it.
#include "mca/module.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/workarounds.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::mca {
namespace {

/// What precedes the remote handle in ob1's record, from 4.1 to 6.0.
struct ReadRecord {
    std::size_t length;
    std::size_t remaining;
    const void* request;
    std::uint32_t retries;
    void (*callback)();
    std::uint64_t offset; ///< In the message.
    void* local;
    OpalHandle* local_handle;
    std::uint64_t remote;
};

constexpr std::size_t longest_record = 1024;

mca_btl_base_module_get_fn_t unguarded_get = nullptr;

/// How much of the read fits the receive buffer. Empty if the record is not as expected.
std::optional<std::size_t> fitting_length(const void* record_start, const OpalHandle* remote_handle,
                                          const void* local, std::uint64_t remote, std::size_t length) {
    const std::size_t before_handle =
        reinterpret_cast<std::uintptr_t>(remote_handle) - reinterpret_cast<std::uintptr_t>(record_start);
    if (before_handle < sizeof(ReadRecord) || before_handle > longest_record) {
        return std::nullopt;
    }
    ReadRecord record{};
    std::memcpy(&record, reinterpret_cast<const std::byte*>(remote_handle) - sizeof record, sizeof record);
    // btl_get_limit is unlimited, so one read covers the message.
    if (record.length != length || record.local != local || record.remote != remote || record.offset != 0 ||
        ibring_receive_length(record.request) != length) {
        return std::nullopt;
    }
    return std::min(length, ibring_receive_capacity(record.request));
}

void warn_of_unknown_record(const Module& module) {
    static std::atomic_flag warned;
    if (!warned.test_and_set() && module.job.first_on_host) {
        module.job.reporter.warning(
            {"",
             "ibring cannot tell the size of this Open MPI's receive buffers, so long "
             "messages are copied, which is slower",
             "report this as a bug, with the output of ompi_info"});
    }
}

/// ob1 counts the whole length as received, and raises MPI_ERR_TRUNCATE itself.
[[gnu::noinline]] int get_message(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote,
                                  OpalHandle* local_handle, OpalHandle* remote_handle, std::size_t length,
                                  int flags, int order, mca_btl_base_rdma_completion_fn_t function,
                                  void* context, void* data) noexcept {
    const auto fitting = fitting_length(data, remote_handle, local, remote, length);
    if (!fitting) [[unlikely]] {
        Module& module = Module::of(btl);
        module.guarded([&] { warn_of_unknown_record(module); });
        return OPAL_ERR_OUT_OF_RESOURCE; // ob1 has the message sent in fragments, which it checks.
    }
    if (*fitting == 0) {
        function(btl, endpoint, local, local_handle, context, data, OPAL_SUCCESS);
        return OPAL_SUCCESS;
    }
    return unguarded_get(btl, endpoint, local, remote, local_handle, remote_handle, *fitting, flags, order,
                         function, context, data);
}

/// Not noexcept, which would make a call of this jump.
int get(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote, OpalHandle* local_handle,
        OpalHandle* remote_handle, std::size_t length, int flags, int order,
        mca_btl_base_rdma_completion_fn_t function, void* context, void* data) {
    const auto next = local_handle == Module::of(btl).handles.message_buffer() ? get_message : unguarded_get;
    return next(btl, endpoint, local, remote, local_handle, remote_handle, length, flags, order, function,
                context, data);
}

} // namespace

void guard_short_receives(Module& module) {
    unguarded_get = module.btl_get;
    module.btl_get = get;
    // Before ob1 puts a message, it sends the start of it. Were that more than the buffer holds, ob1 would
    // ask for the excess again, count it twice, and complete the receive with fragments still to come.
    if (module.job.settings.rendezvous == RendezvousMode::write) {
        module.btl_rndv_eager_limit = 0;
    }
}

} // namespace ibring::mca
