// What a short message meets is marked hot, here and in the layers below, so that the linker puts it on a few
// pages: after a program has computed, every further page is a miss in the TLB.
#include "mca/messages.hpp"

#include "btl_interface.hpp"
#include "mca/descriptors.hpp"

#include <fmt/format.h>

namespace ibring::mca {
namespace {

/// ob1's announcement of a message that its receiver is to read, from 4.1 to 6.0.
constexpr mca_btl_base_tag_t announcement_tag = MCA_BTL_TAG_PML + 3;

Module* progressing = nullptr; ///< btl_progress takes no argument.

[[noreturn, gnu::cold, gnu::noinline]] void refuse_tag(Module& module, const Peer& from, std::uint8_t tag) {
    module.fail(Error("",
                      fmt::format("{} sent a message with tag {}, which nothing here receives",
                                  module.describe(from.id), tag),
                      "give every rank the same Open MPI, and the same pml and osc parameters"));
}

/// Hands a message to Open MPI. `how` is what the caller knows of its own entry.
template <Gate::Entry how>
struct Deliver {
    Module& module;

    [[gnu::always_inline]] void operator()(Peer& from, std::uint8_t tag, Bytes payload) const {
        const Gate::Outside outside(module.gate, how);
        const mca_btl_active_message_callback_t* const receiver = mca_btl_base_active_message_trigger + tag;
        if (tag >= MCA_BTL_TAG_MAX || receiver->cbfunc == nullptr) [[unlikely]] {
            refuse_tag(module, from, tag);
        }
        mca_btl_base_segment_t segment{.seg_addr = {.pval = const_cast<std::byte*>(payload.data())},
                                       .seg_len = payload.size()};
        series::call_receiver(*receiver, &module, endpoint_of(&from), tag, segment);
    }
};

[[gnu::noinline]] int progress_slowly(Module& module) noexcept {
    return module.guarded([&] {
        // Pollers must not queue up in front of senders. This one's caller will be back.
        if (!module.gate.try_enter()) {
            return 0;
        }
        const Gate::Entered entered(module.gate, std::adopt_lock);
        return static_cast<int>(module.engine().progress());
    });
}

[[gnu::hot]] int progress() noexcept {
    Module& module = *progressing;
    if (!module.gate.try_enter_unlocked()) [[unlikely]] {
        return progress_slowly(module);
    }
    return module.guarded([&] {
        const Gate::Entered entered(module.gate, std::adopt_lock);
        return static_cast<int>(module.engine().progress(Deliver<Gate::Entry::unlocked>{module}));
    });
}

/// Only reads the convertor. Empty for data that needs packing, which is left to btl_send.
[[gnu::always_inline]] inline std::optional<Bytes> bytes_to_send(const opal_convertor_t* convertor,
                                                                 std::size_t size) {
    if (size == 0) [[unlikely]] {
        return Bytes{};
    }
    return lies_in_place(convertor) ? std::optional(in_place(convertor, size)) : std::nullopt;
}

[[gnu::hot, gnu::noinline]] int send_now(Btl* btl, Endpoint* endpoint, opal_convertor_t* convertor,
                                         void* header, std::size_t header_size, std::size_t payload_size,
                                         std::uint8_t order, std::uint32_t flags, mca_btl_base_tag_t tag,
                                         mca_btl_base_descriptor_t** instead) noexcept {
    Module& module = Module::of(btl);
    const std::optional<Bytes> payload = bytes_to_send(convertor, payload_size);
    const auto try_send = [&] {
        const auto lock = module.lock();
        return module.engine().try_send(peer_of(endpoint), tag,
                                        {static_cast<const std::byte*>(header), header_size}, *payload);
    };
    // ob1 offers up to 256 bytes and its header, whatever the eager limit.
    const std::size_t size = header_size + payload_size;
    if (size <= btl->btl_eager_limit && payload && module.guarded(try_send)) [[likely]] {
        return OPAL_SUCCESS;
    }
    if (instead != nullptr) {
        *instead = size <= btl->btl_eager_limit ? btl->btl_alloc(btl, endpoint, order, size, flags) : nullptr;
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/// The shortest messages. Apart from `send_now`, so that they pay for none of its registers or stack.
[[gnu::hot]] int send_express(Btl* btl, Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                              std::size_t header_size, std::size_t payload_size, std::uint8_t order,
                              std::uint32_t flags, mca_btl_base_tag_t tag,
                              mca_btl_base_descriptor_t** instead) noexcept {
    Gate& gate = Module::of(btl).gate;
    const std::optional<Bytes> payload = bytes_to_send(convertor, payload_size);
    if (payload && gate.try_enter_unlocked()) [[likely]] {
        const bool sent = Engine::try_express(peer_of(endpoint), tag,
                                              {static_cast<const std::byte*>(header), header_size}, *payload);
        gate.leave_unlocked();
        if (sent) [[likely]] {
            return OPAL_SUCCESS;
        }
    }
    const int status =
        send_now(btl, endpoint, convertor, header, header_size, payload_size, order, flags, tag, instead);
    std::atomic_signal_fence(std::memory_order_seq_cst); // A tail call would load every argument up front.
    return status;
}

/// In an exchange of long messages, the wire would lie idle until the program has posted its last send and
/// polls. So each announcement that leaves lets one in, which starts that read. Other messages stay out,
/// since they complete requests, whose owners seldom meet a callback in the middle of a send. ob1 can still
/// complete one here, as it can in any send. With threads, an owner might hold the lock that its callback
/// takes.
void admit_announcement(Module& module) {
    if (!opal_using_threads()) {
        module.engine().progress_for(announcement_tag);
    }
}

/// Never refuses. Returns 1 if the message has left, and 0 if a callback will say so.
[[gnu::hot]] int send(Btl* btl, Endpoint* endpoint, mca_btl_base_descriptor_t* message,
                      mca_btl_base_tag_t tag) noexcept {
    Module& module = Module::of(btl);
    auto& descriptor = static_cast<Descriptor&>(*message);
    address(descriptor, endpoint, tag);
    return module.guarded([&] {
        const auto lock = module.lock();
        if (!module.engine().send(peer_of(endpoint), descriptor)) {
            return 0;
        }
        finish(descriptor, (descriptor.des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0, OPAL_SUCCESS);
        if (tag == announcement_tag) {
            admit_announcement(module);
        }
        return 1;
    });
}

} // namespace

void install_messages(Module& module) {
    module.btl_sendi = send_express;
    module.btl_send = send;
    module.progress_function = progress;
    progressing = &module;
}

[[gnu::hot]] void deliver_message(void* module, Peer& from, std::uint8_t tag, Bytes payload) {
    Deliver<Gate::Entry::any>{*static_cast<Module*>(module)}(from, tag, payload);
}

} // namespace ibring::mca
