// The kernel's userfaultfd, used only for its news of unmapped, discarded and moved pages.
#pragma once

#include "common/owned.hpp"
#include "memory/address_range.hpp"
#include "memory/watch/change_queue.hpp"

#include <pthread.h>

#include <atomic>

namespace ibring {

/// Mappings are enrolled in write-protect mode and no page is ever protected, so no fault comes this way.
/// A thread that changes an enrolled mapping sleeps until our reader thread has taken the event.
class Userfaultfd {
public:
    enum class State {
        enrolled, ///< The range is within one anonymous, enrolled mapping, and no event is unread.
        changing, ///< Some thread has changed an enrolled mapping, and is still in that system call.
        unknown,
    };

    /// Throws Error if the kernel cannot do all that is promised here.
    explicit Userfaultfd(ChangeQueue& queue);
    /// Release every mapping first: a forked child keeps the descriptor open, and nobody would read it.
    ~Userfaultfd();

    /// False for a mapping that is gone, or that another userfaultfd has.
    [[nodiscard]] bool enrol(AddressRange mapping) const;
    /// Leaves alone a mapping that another userfaultfd has.
    void release(AddressRange mapping) const;

    /// One system call, whose cost does not depend on the length.
    [[nodiscard]] State state_of(AddressRange pages) const;

    /// Returns once every event that has been read is in the queue.
    void await_reader() const;

    /// The descriptor still speaks for the parent there, and the reader does not exist.
    [[nodiscard]] bool in_forked_child() const { return getpid() != owner_; }

private:
    void check_kernel() const;
    void check_overlapping_events() const;
    void start_reader();
    void read_events();
    void read_batch();

    ChangeQueue& queue_;
    OwnedDescriptor events_;
    OwnedDescriptor stop_;
    pid_t owner_ = getpid();
    pthread_t reader_{};
    /// Odd while the reader may hold events that are not in the queue.
    std::atomic<std::uint32_t> reader_phase_ = 1;
};

} // namespace ibring
