#include "mca/descriptors.hpp"

#include <algorithm>

namespace ibring::mca {
namespace {

void message_done(Operation& operation, Status status) {
    auto& descriptor = static_cast<Descriptor&>(operation);
    const auto is_given_up = descriptor.module->is_given_up;
    finish(descriptor, is_given_up == nullptr || !is_given_up(descriptor),
           status == Status::ok ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
}

/// Has `size` bytes of its own, followed by `borrowed`.
[[gnu::hot]] Descriptor& make_descriptor(Module& module, std::size_t size, Bytes borrowed,
                                         std::uint32_t flags) {
    Descriptor& descriptor = [&]() -> Descriptor& {
        const auto lock = module.lock();
        return module.descriptors.take();
    }();
    if (descriptor.storage.size() < size) [[unlikely]] {
        descriptor.storage.resize(size);
    }
    descriptor.segments[0].seg_addr.pval = descriptor.storage.data();
    descriptor.segments[0].seg_len = size;
    descriptor.segments[1].seg_addr.pval = const_cast<std::byte*>(borrowed.data());
    descriptor.segments[1].seg_len = borrowed.size();
    descriptor.des_segments = descriptor.segments.data();
    descriptor.des_segment_count = borrowed.empty() ? 1 : 2;
    descriptor.des_cbfunc = nullptr;
    descriptor.des_flags = flags;
    descriptor.order = MCA_BTL_NO_ORDER;
    descriptor.module = &module;
    descriptor.done = message_done;
    return descriptor;
}

/// ULFM's agreement asks for its whole message, however long, and sends as much as it is given. Nothing else
/// asks for more than the limit.
mca_btl_base_descriptor_t* allocate(Btl* btl, Endpoint* /*endpoint*/, std::uint8_t /*order*/,
                                    std::size_t size, std::uint32_t flags) noexcept {
    Module& module = Module::of(btl);
    return module.guarded(
        [&] { return &make_descriptor(module, std::min(size, btl->btl_eager_limit), {}, flags); });
}

int release(Btl* btl, mca_btl_base_descriptor_t* descriptor) noexcept {
    Module& module = Module::of(btl);
    return module.guarded([&] {
        const auto lock = module.lock();
        module.descriptors.give_back(static_cast<Descriptor&>(*descriptor));
        return OPAL_SUCCESS;
    });
}

Descriptor& pack(Module& module, opal_convertor_t* convertor, std::size_t reserve, std::size_t& size,
                 std::uint32_t flags) {
    Descriptor& descriptor = make_descriptor(module, reserve + size, {}, flags);
    iovec space{.iov_base = descriptor.storage.data() + reserve, .iov_len = size};
    std::uint32_t spaces = 1;
    if (opal_convertor_pack(convertor, &space, &spaces, &size) < 0) {
        throw Error("", "Open MPI could not pack a message", "check the datatype and the buffer of the send");
    }
    descriptor.segments[0].seg_len = reserve + size;
    return descriptor;
}

[[gnu::hot]] mca_btl_base_descriptor_t* prepare(Btl* btl, Endpoint* /*endpoint*/, opal_convertor_t* convertor,
                                                std::uint8_t /*order*/, std::size_t reserve,
                                                std::size_t* size, std::uint32_t flags) noexcept {
    Module& module = Module::of(btl);
    return module.guarded([&] {
        *size = std::min(*size, btl->btl_eager_limit - reserve);
        if (*size == 0) {
            return &make_descriptor(module, reserve, {}, flags);
        }
        if (!lies_in_place(convertor)) {
            return &pack(module, convertor, reserve, *size, flags);
        }
        const Bytes data = in_place(convertor, *size);
        std::size_t position = convertor->bConverted + *size;
        opal_convertor_set_position(convertor, &position);
        return &make_descriptor(module, reserve, data, flags);
    });
}

} // namespace

void install_descriptors(Btl& btl) {
    btl.btl_alloc = allocate;
    btl.btl_free = release;
    btl.btl_prepare_src = prepare;
}

} // namespace ibring::mca
