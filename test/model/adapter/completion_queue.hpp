// A completion queue, and the channel that it signals.
#pragma once

#include "adapter/event_queue.hpp"

namespace model {

class CompletionQueue;
class Requester;

struct Channel : ibv_comp_channel {
    EventQueue<CompletionQueue*> events;
};

class CompletionQueue : public ibv_cq {
public:
    struct Entry {
        ibv_wc completion;
        /// As on hardware, a send queue's slots are free only once a completion for them has been polled.
        Requester* requester = nullptr;
        std::uint64_t frees_up_to = 0;
    };

    CompletionQueue(ibv_context* owner, void* user_context, ibv_comp_channel* signals);
    CompletionQueue(const CompletionQueue&) = delete;
    CompletionQueue& operator=(const CompletionQueue&) = delete;
    ~CompletionQueue();

    /// False if the memory cannot be locked.
    [[nodiscard]] bool resize(int size);
    void push(const Entry& entry, bool solicited = false);
    /// Removes what nobody has polled, as hardware providers do when a queue pair is reset or destroyed.
    void discard(std::uint32_t queue_pair);
    [[nodiscard]] Armed armed() const {
        return engine_.self.armed[armed_index].load(std::memory_order_relaxed);
    }

    /// These two take the engine's lock themselves.
    int poll(std::span<ibv_wc> out);
    void arm(Armed how);

    const std::uint8_t armed_index;
    EventsTaken events_taken;

private:
    Entry& at(std::uint32_t position) { return entries_[position & (entries_.size() - 1)]; }

    Engine& engine_ = Engine::instance();
    std::vector<Entry> entries_;
    std::atomic<std::uint32_t> head_ = 0;
    std::atomic<std::uint32_t> tail_ = 0;
    std::uint64_t pinned_ = 0;
};

} // namespace model
