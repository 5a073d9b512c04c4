// The BTL's entries, as they are when a buffer may be in GPU memory.
#include "mca/gpu/staging.hpp"

#include "mca/gpu/accelerator.hpp"
#include "mca/gpu/pipeline.hpp"
#include "mca/gpu/pull_messages.hpp"

namespace ibring::mca {
namespace {

using Way = StagedTransfer::Way;

/// A handle in Open MPI's hands need not be aligned.
bool names_gpu_memory(const OpalHandle* handle) {
    std::uint64_t pinned_length = 0;
    std::memcpy(&pinned_length, reinterpret_cast<const std::byte*>(handle) + offsetof(Handle, pinned_length),
                sizeof pinned_length);
    return pinned_length == in_gpu;
}

class Staging {
public:
    explicit Staging(Module& module) : module_(module), inner_(module), pipeline_(module, inner_) {
        instance_ = this;
        // With this flag, ob1 asks for a handle for a long send from a GPU, and does not cut it into
        // messages.
        module.btl_flags |= MCA_BTL_FLAGS_ACCELERATOR_GET;
        module.btl_register_mem = register_memory;
        module.btl_deregister_mem = deregister_memory;
        module.btl_get = transfer<Way::get>;
        module.btl_put = transfer<Way::put>;
        module.failures.observe([this](PeerId peer) { pipeline_.peer_died(peer); });
        mca_btl_base_active_message_trigger[PullRequest::tag] = {on_request, nullptr};
        mca_btl_base_active_message_trigger[PullAnswer::tag] = {on_answer, nullptr};
    }
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;

    ~Staging() {
        module_.failures.observe(nullptr);
        mca_btl_base_active_message_trigger[PullRequest::tag] = {};
        mca_btl_base_active_message_trigger[PullAnswer::tag] = {};
    }

private:
    /// A send buffer in GPU memory, on offer to its receiver.
    struct Source : Region {
        const Endpoint* to;
    };

    static OpalHandle* register_memory(Btl* btl, Endpoint* endpoint, void* base, std::size_t length,
                                       std::uint32_t flags) noexcept {
        Staging& self = *instance_;
        const bool window = endpoint == MCA_BTL_ENDPOINT_ANY;
        const bool source = (flags & MCA_BTL_REG_FLAG_ACCESS_ANY) == MCA_BTL_REG_FLAG_REMOTE_READ;
        if (!(window || source) || !on_gpu(base)) {
            return self.inner_.btl_register_mem(btl, endpoint, base, length, flags);
        }
        return self.module_.guarded(
            [&] { return window ? self.refuse_window() : self.offer_source(endpoint, base, length); });
    }

    /// osc/rdma makes this an error of the program's call.
    [[nodiscard]] OpalHandle* refuse_window() const {
        module_.job.reporter.error({"", "a window cannot lie in GPU memory",
                                    "keep the window in host memory; the buffers that are passed to MPI_Put "
                                    "and MPI_Get may be on the GPU"});
        return nullptr;
    }

    OpalHandle* offer_source(const Endpoint* to, void* base, std::size_t length) {
        const std::lock_guard lock(sources_mutex_);
        const std::uint64_t name = ++last_source_;
        Source& source = sources_[name];
        source.handle = {.offer = name,
                         .base = reinterpret_cast<std::uintptr_t>(base),
                         .length = length,
                         .pinned_length = in_gpu};
        source.to = to;
        return handle_of(&source);
    }

    static int deregister_memory(Btl* btl, OpalHandle* handle) noexcept {
        Staging& self = *instance_;
        if (handle == nullptr || !names_gpu_memory(handle)) {
            return self.inner_.btl_deregister_mem(btl, handle);
        }
        const std::uint64_t name = reinterpret_cast<const Region*>(handle)->handle.offer;
        const std::lock_guard lock(self.sources_mutex_);
        self.sources_.erase(name);
        return OPAL_SUCCESS;
    }

    template <Way way>
    static int transfer(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote,
                        OpalHandle* local_handle, OpalHandle* remote_handle, std::size_t length, int flags,
                        int order, mca_btl_base_rdma_completion_fn_t function, void* context,
                        void* data) noexcept {
        Staging& self = *instance_;
        Handles& handles = self.module_.handles;
        const bool of_message = local_handle == handles.message_buffer();
        const bool pulled = of_message && names_gpu_memory(remote_handle);
        // Memory that has a region is osc/rdma's own buffer, and the GPU need not be asked about it.
        if (!pulled && (length == 0 || handles.region_of(local_handle) != nullptr || !on_gpu(local))) {
            const auto move = way == Way::get ? self.inner_.btl_get : self.inner_.btl_put;
            return move(btl, endpoint, local, remote, local_handle, remote_handle, length, flags, order,
                        function, context, data);
        }
        return self.module_.guarded([&] {
            self.pipeline_.start({pulled ? Way::pull : way,
                                  remote,
                                  length,
                                  self.copy_of(remote_handle),
                                  of_message,
                                  {&self.module_, endpoint, local, local_handle, function, context, data}});
            return OPAL_SUCCESS;
        });
    }

    [[nodiscard]] Handle copy_of(const void* handle) const {
        Handle copy{};
        std::memcpy(&copy, handle, inner_.btl_registration_handle_size);
        return copy;
    }

    /// Throws Error unless the message has the size of a `PullMessage` and a tail.
    template <typename PullMessage>
    PullMessage read(const mca_btl_base_receive_descriptor_t& received, std::size_t tail) const {
        PullMessage message{};
        if (received.des_segments->seg_len != sizeof message + tail) {
            throw Error("",
                        module_.describe(peer_of(received.endpoint).id) +
                            " sent a malformed message about GPU memory",
                        "install the same ibring on every host");
        }
        std::memcpy(&message, received.des_segments->seg_addr.pval, sizeof message);
        return message;
    }

    bool is_on_offer(const Endpoint* to, const PullRequest& request) {
        const std::lock_guard lock(sources_mutex_);
        const auto found = sources_.find(request.source);
        if (found == sources_.end() || found->second.to != to) {
            return false;
        }
        const Handle& source = found->second.handle;
        return request.address >= source.base && request.length <= source.length &&
               request.address - source.base <= source.length - request.length;
    }

    static void on_request(Btl* btl, const mca_btl_base_receive_descriptor_t* received) noexcept {
        Staging& self = *instance_;
        self.module_.guarded([&] {
            const auto request = self.read<PullRequest>(*received, btl->btl_registration_handle_size);
            if (!self.is_on_offer(received->endpoint, request)) {
                send_pull_message(*btl, received->endpoint, PullAnswer{request.piece, 0});
                return;
            }
            const auto* sink_handle =
                static_cast<const PullRequest*>(received->des_segments->seg_addr.pval) + 1;
            self.pipeline_.start({Way::put,
                                  request.sink,
                                  request.length,
                                  self.copy_of(sink_handle),
                                  true,
                                  {.module = &self.module_,
                                   .endpoint = received->endpoint,
                                   .local = reinterpret_cast<void*>(request.address),
                                   .function = answer,
                                   .context = reinterpret_cast<void*>(request.piece)}});
        });
    }

    /// A put is over only once its bytes are in the target's memory, so the answer cannot overtake them.
    static void answer(Btl* btl, Endpoint* endpoint, void* /*local*/, OpalHandle* /*local_handle*/,
                       void* piece, void* /*data*/, int status) noexcept {
        if (status == OPAL_SUCCESS) { // Otherwise the receiver is dead.
            send_pull_message(*btl, endpoint, PullAnswer{reinterpret_cast<std::uintptr_t>(piece), 1});
        }
    }

    static void on_answer(Btl* /*btl*/, const mca_btl_base_receive_descriptor_t* received) noexcept {
        Staging& self = *instance_;
        self.module_.guarded([&] {
            const auto answer = self.read<PullAnswer>(*received, 0);
            self.pipeline_.pull_answered(received->endpoint, answer.piece, answer.delivered != 0);
        });
    }

    static inline Staging* instance_ = nullptr;

    Module& module_;
    const Btl inner_; ///< The table as it was.
    Pipeline pipeline_;
    std::mutex sources_mutex_;
    std::map<std::uint64_t, Source> sources_;
    std::uint64_t last_source_ = 0;
};

} // namespace

std::shared_ptr<void> stage_gpu_memory(Module& module) {
    return std::make_shared<Staging>(module);
}

} // namespace ibring::mca
