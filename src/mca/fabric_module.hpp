// The module on one fabric. The functions that a small message meets exist once for each threading mode,
// and the constructor puts the right ones in Open MPI's table.
#pragma once

#include "btl_interface.hpp"
#include "mca/descriptors.hpp"
#include "mca/module.hpp"
#include "mca/watched_memory.hpp"
#include "protocol/transport.hpp"

#include <fmt/format.h>

#include <random>
#include <thread>

namespace ibring::mca {

template <Fabric F>
class FabricModule final : public Module {
public:
    /// `fabric_setup` is the fabric's words for the stats line. Throws Error.
    FabricModule(const Job& this_job, std::unique_ptr<F> fabric, std::string_view fabric_setup)
        : Module(this_job), fabric_(std::move(fabric)),
          memory_(fabric_->registrar(), fabric_->capabilities().pins_pages, job),
          transport_(charge_and_gather_services()) {
        set_handle_size(transport_.handle_size());
        // A put that goes inline needs no pinned source, so osc/rdma need not copy it to one.
        btl_put_local_registration_threshold = fabric_->capabilities().max_inline;
        setup = fmt::format("{} cache={} pinned_limit={}", fabric_setup, to_string(memory_.mode()),
                            memory_.limit());
        job.threaded ? install<MultiThreaded>() : install<SingleThreaded>();
        failures.start_listening();
        instance_ = this;
    }

    [[nodiscard]] std::vector<std::byte> card() const override { return transport_.card(); }
    Peer* add_peer(PeerId peer, Bytes card) override {
        // Between jobs, MPI_Comm_disconnect waits for the other side and makes no progress meanwhile.
        if (process_name(peer).jobid != process_name(job.self).jobid) {
            transport_.stop_holding();
        }
        return transport_.add_peer(peer, card);
    }
    Peer* find_peer(PeerId peer) override { return transport_.find_peer(peer); }
    void abandon(Peer& peer) override { transport_.abandon(peer); }
    Region* offer(void* base, std::size_t length, RegionUse use, const Peer* to) override {
        return transport_.offer(base, length, use, to);
    }
    void withdraw(Region* region) override { transport_.withdraw(region); }
    void start(Peer& peer, Transfer& transfer) override { transport_.start(peer, transfer); }
    void start(Peer& peer, Atomic& atomic) override { transport_.start(peer, atomic); }
    PinnedMemory& memory() override { return memory_; }

    void leave() override {
        const auto locked = lock();
        error_callback = nullptr; // The PML is gone.
        transport_.begin_leaving();
        while (!transport_.has_left()) {
            if (pass() == 0) {
                std::this_thread::yield();
            }
        }
    }

private:
    /// The transport checks the pin budget, so the fabric's own pages are charged first.
    typename Transport<F>::Services charge_and_gather_services() {
        memory_.set_external(fabric_->own_pinned_bytes());
        std::random_device random;
        return {.fabric = *fabric_,
                .memory = memory_,
                .host = *this,
                .receiver = {job.threaded ? deliver<MultiThreaded> : deliver<SingleThreaded>, this},
                .settings = job.settings,
                .counters = job.counters,
                .log = job.log,
                .self = job.self,
                .seed = std::uint64_t{random()} << 32U | random()};
    }

    template <typename Threading>
    void install() {
        btl_sendi = send_express<Threading>;
        btl_send = send<Threading>;
        progress_function = progress<Threading>;
    }

    [[gnu::always_inline]] std::size_t pass() {
        if (failures.has_news()) [[unlikely]] {
            failures.act_on_news();
        }
        return transport_.progress();
    }

    template <typename Threading>
    static int progress() noexcept {
        FabricModule& self = *instance_;
        return self.guarded([&] {
            if constexpr (std::is_same_v<Threading, MultiThreaded>) {
                // Pollers must not queue up in front of senders. This one's caller will be back.
                const std::unique_lock entered(self.mutex, std::try_to_lock);
                return entered ? static_cast<int>(self.pass()) : 0;
            } else {
                return static_cast<int>(self.pass());
            }
        });
    }

    /// The shortest messages. Apart from `send_now`, so that they pay for none of its registers or stack.
    template <typename Threading>
    static int send_express(Btl* btl, Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                            std::size_t header_size, std::size_t payload_size, std::uint8_t order,
                            std::uint32_t flags, mca_btl_base_tag_t tag,
                            mca_btl_base_descriptor_t** instead) noexcept {
        auto& self = static_cast<FabricModule&>(*btl);
        if (payload_size == 0 || lies_in_place(convertor)) [[likely]] {
            const Bytes payload = payload_size == 0 ? Bytes{} : in_place(convertor, payload_size);
            const typename Threading::Enter entered(self.mutex);
            if (self.transport_.try_express(peer_of(endpoint), tag,
                                            {static_cast<const std::byte*>(header), header_size}, payload))
                [[likely]] {
                return OPAL_SUCCESS;
            }
        }
        return send_now<Threading>(btl, endpoint, convertor, header, header_size, payload_size, order, flags,
                                   tag, instead);
    }

    /// Only reads the convertor. Data that needs packing is left to btl_send.
    template <typename Threading>
    [[gnu::noinline]] static int send_now(Btl* btl, Endpoint* endpoint, opal_convertor_t* convertor,
                                          void* header, std::size_t header_size, std::size_t payload_size,
                                          std::uint8_t order, std::uint32_t flags, mca_btl_base_tag_t tag,
                                          mca_btl_base_descriptor_t** instead) noexcept {
        auto& self = static_cast<FabricModule&>(*btl);
        const auto try_send = [&] {
            const Bytes payload = payload_size == 0 ? Bytes{} : in_place(convertor, payload_size);
            const typename Threading::Enter entered(self.mutex);
            return self.transport_.try_send(peer_of(endpoint), tag,
                                            {static_cast<const std::byte*>(header), header_size}, payload);
        };
        // ob1 offers up to 256 bytes and its header, whatever the eager limit.
        const std::size_t size = header_size + payload_size;
        if (size <= btl->btl_eager_limit && (payload_size == 0 || lies_in_place(convertor)) &&
            self.guarded(try_send)) [[likely]] {
            return OPAL_SUCCESS;
        }
        if (instead != nullptr) {
            *instead =
                size <= btl->btl_eager_limit ? btl->btl_alloc(btl, endpoint, order, size, flags) : nullptr;
        }
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    /// Never refuses. Returns 1 if the message has left, and 0 if a callback will say so.
    template <typename Threading>
    static int send(Btl* btl, Endpoint* endpoint, mca_btl_base_descriptor_t* message,
                    mca_btl_base_tag_t tag) noexcept {
        auto& self = static_cast<FabricModule&>(*btl);
        auto& descriptor = static_cast<Descriptor&>(*message);
        address(descriptor, endpoint, tag);
        return self.guarded([&] {
            const typename Threading::Enter entered(self.mutex);
            if (!self.transport_.send(peer_of(endpoint), descriptor)) {
                return 0;
            }
            finish(descriptor, (descriptor.des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0, OPAL_SUCCESS);
            return 1;
        });
    }

    template <typename Threading>
    static void deliver(void* context, Peer& from, std::uint8_t tag, Bytes payload) {
        auto& self = *static_cast<FabricModule*>(context);
        if (tag >= MCA_BTL_TAG_MAX || mca_btl_base_active_message_trigger[tag].cbfunc == nullptr)
            [[unlikely]] {
            self.refuse_tag(from, tag);
        }
        mca_btl_base_segment_t segment{.seg_addr = {.pval = const_cast<std::byte*>(payload.data())},
                                       .seg_len = payload.size()};
        const typename Threading::Leave unlocked(self.mutex);
        series::call_receiver(mca_btl_base_active_message_trigger[tag], &self, endpoint_of(&from), tag,
                              segment);
    }

    static inline FabricModule* instance_ = nullptr; ///< btl_progress takes no argument.

    std::unique_ptr<F> fabric_;
    WatchedMemory memory_;
    Transport<F> transport_;
};

} // namespace ibring::mca
