#include "mca/direct/direct_sends.hpp"

#include "mca/direct/pml_entries.h"
#include "mca/module.hpp"
#include "mca/workarounds/host_variable.hpp"

namespace ibring::mca {
namespace {

static_assert(ibring_match_type == MCA_BTL_TAG_PML + 1);

mca_btl_base_module_sendi_fn_t unwatched_send = nullptr;

/// One that fits a record, and that ob1 too would send without a rendezvous.
std::size_t longest_message(const Btl& btl) {
    return std::min(wire::longest_payload(btl.btl_eager_limit) - sizeof(ibring_match_header),
                    btl.btl_eager_limit - longest_ob1_header);
}

/// A build for hosts of different architectures has a longer header.
int watch_for_header(Btl* btl, Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                     std::size_t header_size, std::size_t payload_size, std::uint8_t order,
                     std::uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t** instead) noexcept {
    if (tag == ibring_match_type && !opal_using_threads()) {
        btl->btl_sendi = unwatched_send;
        if (header_size == sizeof(ibring_match_header)) {
            ibring_take_send_entries(btl, longest_message(*btl));
        }
    }
    return unwatched_send(btl, endpoint, convertor, header, header_size, payload_size, order, flags, tag,
                          instead);
}

/// Open MPI's software performance counters, which ob1 keeps.
bool ob1_counts_bytes() {
    const HostVariable<const char*> attached("mpi_spc_attach");
    return attached.value != nullptr && *attached.value != nullptr;
}

/// Apart from its caller, so that the shortest messages pay for none of its registers.
[[gnu::hot, gnu::noinline]] bool send_by_any_channel(Module& module, Peer& to, Bytes header,
                                                     Bytes data) noexcept {
    return module.guarded([&] {
        const auto lock = module.lock();
        const bool sent = module.engine().try_send(to, ibring_match_type, header, data);
        module.job.counters.direct_sends += sent ? 1 : 0;
        return sent;
    });
}

} // namespace

void allow_direct_sends(Module& module) {
    if (module.job.settings.direct_sends && !module.job.threaded && !ob1_counts_bytes()) {
        unwatched_send = std::exchange(module.btl_sendi, watch_for_header);
    }
}

void end_direct_sends() {
    ibring_return_send_entries();
}

} // namespace ibring::mca

[[gnu::hot]] bool ibring_send_directly(mca_btl_base_module_t* btl, mca_btl_base_endpoint_t* endpoint,
                                       const ibring_match_header* header, const void* data,
                                       std::size_t size) {
    using namespace ibring;
    auto& module = mca::Module::of(btl);
    Peer& to = mca::peer_of(endpoint);
    const Bytes bytes(static_cast<const std::byte*>(data), size);
    if (module.gate.try_enter_unlocked()) [[likely]] {
        const bool sent = Engine::try_express(to, ibring_match_type, wire::bytes_of(*header), bytes);
        module.job.counters.direct_sends += sent ? 1 : 0;
        module.gate.leave_unlocked();
        if (sent) [[likely]] {
            return true;
        }
    }
    return mca::send_by_any_channel(module, to, wire::bytes_of(*header), bytes);
}
