// What one rail's links share: pinned free lists, and room in the completion queue.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/fabric.hpp"
#include "ibring/settings.hpp"
#include "memory/pinned_memory.hpp"
#include "memory/pool/free_list.hpp"

#include <memory>

namespace ibring {

/// A free-list item that goes back by itself. Empty when the list had none.
class Lease {
public:
    Lease() = default;
    explicit Lease(FreeList& list) : fragment_(list.acquire(), Return{&list}) {}

    explicit operator bool() const { return fragment_ != nullptr; }
    [[nodiscard]] Fragment* fragment() const { return fragment_.get(); }
    [[nodiscard]] std::byte* data() const { return fragment_->data; }
    [[nodiscard]] const Registration* registration() const { return fragment_->registration; }

private:
    struct Return {
        FreeList* list;
        void operator()(Fragment* fragment) const { list->release(fragment); }
    };
    std::unique_ptr<Fragment, Return> fragment_;
};

/// Every request that could still produce a completion is counted, unsignalled ones too: a failure
/// completes them all. That is why the queue cannot overrun.
struct CompletionRoom {
    std::uint32_t sends = 0;
    /// Below this every send is signalled, so unsignalled ones on quiet links cannot hold all the room.
    std::uint32_t scarce = 0;
    /// For the links' own receive queues.
    std::uint32_t receives = 0;
};

struct RailPools {
    static constexpr std::size_t slot_size = 128;
    static constexpr std::size_t small_size = 256;

    /// Throws Error, with the amount needed, unless the pin budget has room for every rail's minimum.
    static void check_budget(const PinnedMemory& memory, const Settings& settings,
                             const Capabilities& capabilities);

    RailPools(PinnedMemory& memory, Counters& counters, const Settings& settings,
              const Capabilities& capabilities, Rail rail);

    FreeList slots; ///< Mailboxes.
    FreeList small; ///< Short records, and the results of atomics.
    FreeList large;
    FreeList receives;
    CompletionRoom room;

    std::vector<Lease> shared_receives;
    std::size_t links = 0;
    std::size_t burst = 0; ///< Receives since the completion queue was last empty.
    Time last_small_lease{};
    Time last_large_lease{};
    bool down = false;
    bool warned = false;
};

} // namespace ibring
