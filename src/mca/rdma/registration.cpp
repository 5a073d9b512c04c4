// btl_register_mem and btl_deregister_mem.
#include "mca/module.hpp"
#include "mca/rdma/entries.hpp"

namespace ibring::mca {
namespace {

/// osc/rdma updates a shorter integer through the aligned 8 bytes around it, also at a window's ends. Those
/// bytes lie in the same page.
Region* offer_window(Module& module, void* base, std::size_t length) {
    constexpr std::uintptr_t within_word = sizeof(std::uint64_t) - 1;
    const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(base) & ~within_word;
    const std::uintptr_t end = (reinterpret_cast<std::uintptr_t>(base) + length + within_word) & ~within_word;
    Region* window =
        module.engine().offer(reinterpret_cast<void*>(begin), end - begin, RegionUse::window, nullptr);
    module.handles.add_window(window);
    return window;
}

/// The endpoint and the flags tell who is asking, and why.
OpalHandle* register_memory(Btl* btl, Endpoint* endpoint, void* base, std::size_t length,
                            std::uint32_t flags) noexcept {
    Module& module = Module::of(btl);
    const auto offer = [&](RegionUse use) {
        return module.guarded([&] {
            const auto lock = module.lock();
            return handle_of(use == RegionUse::window
                                 ? offer_window(module, base, length)
                                 : module.engine().offer(base, length, use, &peer_of(endpoint)));
        });
    };
    if (endpoint == MCA_BTL_ENDPOINT_ANY) {
        return offer(RegionUse::window);
    }
    switch (flags & MCA_BTL_REG_FLAG_ACCESS_ANY) {
    case MCA_BTL_REG_FLAG_REMOTE_READ:
        // Without a handle, ob1 copies the message or puts it, as btl_min_rdma_pipeline_size says. With one,
        // it is ibring that copies, which the progress thread can do too.
        return module.job.settings.rendezvous == RendezvousMode::read ? offer(RegionUse::source) : nullptr;
    case MCA_BTL_REG_FLAG_REMOTE_WRITE:
        return offer(RegionUse::put_target);
    case MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE:
        return module.handles.message_buffer();
    default:
        return module.handles.other_buffer();
    }
}

int deregister_memory(Btl* btl, OpalHandle* handle) noexcept {
    Module& module = Module::of(btl);
    if (Region* region = module.handles.region_of(handle)) {
        module.guarded([&] {
            const auto lock = module.lock();
            module.handles.remove_window(region);
            module.engine().withdraw(region);
        });
    }
    return OPAL_SUCCESS;
}

} // namespace

void install_registration(Btl& btl) {
    btl.btl_register_mem = register_memory;
    btl.btl_deregister_mem = deregister_memory;
}

} // namespace ibring::mca
