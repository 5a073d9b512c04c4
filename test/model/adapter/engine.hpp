// Does the adapters' work for one process: inside ibv_poll_cq, or on a thread while nobody polls.
#pragma once

#include "subnet/subnet.hpp"

#include <unordered_map>
#include <vector>

namespace model {

class Context;
class QueuePair;

/// What the process asked of its adapters. The `stats` property prints it at exit.
struct Counts {
    std::uint64_t requests = 0;
    std::uint64_t inline_requests = 0;
    std::uint64_t atomics = 0;
    std::uint64_t shared_receives = 0;
    std::uint64_t completions = 0;
    std::uint64_t registrations = 0;
    std::uint64_t relaxed_registrations = 0;
    std::uint64_t not_ready = 0;
    std::uint64_t lost_datagrams = 0;
    std::uint64_t most_queue_pairs = 0;
    std::uint64_t pinned = 0;
    std::uint64_t most_pinned = 0;
};

/// This process's share of one port.
struct Attachment {
    Inbox* inbox = nullptr;
    std::uint16_t inbox_index = 0;
    Time sending_until;
    Time reading_until;
    /// The packet at the front is a write, and most of it has been placed.
    bool partly_placed = false;
};

/// The subnet of the launcher that started this process, and the host that the process is on.
Subnet& subnet();
unsigned this_host();

/// Callers hold the lock, except where a function says otherwise.
class Engine {
public:
    /// Joins the subnet and starts the thread at the first call. It is never destroyed. Needs no lock.
    static Engine& instance();

    void lock() {
        while (!self.lock.try_lock(pid)) {
        }
    }
    void unlock() { self.lock.unlock(); }

    /// Takes the packets that are due and advances the queue pairs. True if anything moved.
    bool work();
    /// Needs no lock.
    [[nodiscard]] bool has_work() const;
    /// Says whether the program is polling, in which case the thread stays out of its way. Needs no lock.
    void set_polled(bool polled) { polled_.store(polled, std::memory_order_relaxed); }

    /// Has `work` advance the queue pair until it is idle.
    void activate(QueuePair& queue_pair);
    void add(QueuePair& queue_pair);
    void remove(QueuePair& queue_pair);
    Attachment& attach(PortId port);

    /// Counts bytes against the limit on locked memory, as the kernel does. False if they do not fit.
    [[nodiscard]] bool pin(std::uint64_t bytes);
    void unpin(std::uint64_t bytes) { counts.pinned -= bytes; }

    Subnet& net;
    const pid_t pid;
    const std::uint16_t index;
    Process& self;
    Counts counts;
    std::vector<Context*> contexts;

private:
    Engine();

    bool take_packets(Attachment& attachment);
    bool supervise();
    [[noreturn]] void run();

    std::unordered_map<std::uint32_t, QueuePair*> queue_pairs_;
    std::vector<QueuePair*> active_;
    std::atomic<bool> any_active_ = false;
    std::atomic<bool> polled_ = false;
    std::array<Attachment, devices_per_host * ports_per_device> attachments_;
    /// Those of `attachments_` that have an inbox, and then nulls.
    std::array<std::atomic<Attachment*>, devices_per_host * ports_per_device + 1> attached_{};
    std::uint64_t packets_taken_ = 0;
};

/// The bytes of the pages that a range touches.
std::uint64_t whole_pages(std::uint64_t address, std::uint64_t length);

} // namespace model
