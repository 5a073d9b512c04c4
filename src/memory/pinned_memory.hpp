// Everything that a rank pins, under one budget.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/error.hpp"
#include "ibring/registration.hpp"
#include "ibring/settings.hpp"
#include "memory/cache/registration_cache.hpp"
#include "memory/host/host_memory.hpp"
#include "memory/pin_budget.hpp"
#include "memory/pin_limit.hpp"
#include "memory/user_heap.hpp"
#include "memory/watch/page_watch.hpp"
#include "topology/topology.hpp"

#include <memory>
#include <string>

namespace ibring {

/// Registered memory of a free list.
struct ListMemory {
    PoolChunk pages; ///< Empty if the memory is private.
    Pin pin;

    /// Deregisters it, and only then lets other ranks have it. The device must be done with it.
    void hand_back() {
        pin.reset();
        pages.hand_back();
    }
};

/// Not thread-safe, and neither are its pins: one thread at a time may call, and it may be any thread.
/// The watch waits for none of them, so a caller may free or unmap memory whenever it likes.
///
/// Unused cache entries are evicted before anything is refused. Pins of the user's memory leave a reserve
/// of the budget for `allocate` to grow into.
class PinnedMemory {
public:
    /// `limit` is in bytes. Without a `watch`, nothing is cached. Without a `clock`, the costs of
    /// registration stay as assumed. With a `host`, the rank may borrow beyond `limit`.
    PinnedMemory(Registrar& registrar, const Settings& settings, Counters& counters, Log log,
                 std::size_t limit, std::unique_ptr<PageWatch> watch,
                 RegistrationTimer::Clock clock = nullptr, std::unique_ptr<HostMemory> host = nullptr);

    /// This rank's own share, by which rings, pipelines and the cache are sized.
    [[nodiscard]] std::size_t limit() const { return budget_.limit(); }

    /// How much more could be pinned now without evicting, up to one share.
    [[nodiscard]] std::size_t spare() const;

    /// What the budget charges for page-aligned memory of this length.
    [[nodiscard]] std::size_t charge(std::size_t length, RailSet rails) const;

    /// States what the fabric has pinned on its own, and evicts from the cache to make room for it.
    void set_external(std::size_t bytes);

    /// Unpins all that the cache holds and nobody uses.
    void evict_cache() { cache_.evict_all(); }

    /// The transport's own memory: zeroed, page-aligned and on the rail's NUMA node. Empty if refused.
    Pin allocate(std::size_t length, Access access, Rail rail) {
        return allocate(length, access, rail, nullptr);
    }

    /// The same, from the host's pool if there is one and it has room.
    ListMemory allocate_from_pool(std::size_t length, Access access, Rail rail);

    /// Null if this rank shares nothing with others.
    [[nodiscard]] HostMemory* host() const { return host_.get(); }
    /// Evicts from the cache what this rank has borrowed, if another wants its share. A few loads otherwise.
    void serve_host();

    /// The user's memory, on all rails and never cached. Empty if refused.
    Pin pin(std::byte* base, std::size_t length, Access access);

    /// Counts one use of a buffer, and says what is known of it. Call it once for each transfer. It makes no
    /// system call, except at the use with which a buffer that keeps coming back starts to be watched.
    Sighting sight(const std::byte* base, std::size_t length, Access access);

    /// The user's memory from the cache, where it is put now if need be. One system call confirms a hit.
    /// Empty when the buffer cannot be watched, is too large for the cache, or is refused.
    Pin cached(std::byte* base, std::size_t length, Access access);

    /// What `pin` takes on all rails, and what dropping that pin takes.
    [[nodiscard]] LinearCost registration_cost() const { return on_all_rails(timer_.registering); }
    [[nodiscard]] LinearCost deregistration_cost() const { return on_all_rails(timer_.deregistering); }

    /// Drops cache entries whose pages have changed. Only a few loads when there are none.
    void collect();

    /// For poll(2): after `arm`, readable once there is something to `collect`. -1 if nothing is watched.
    [[nodiscard]] int wake_descriptor() const { return watch_ != nullptr ? watch_->wake_descriptor() : -1; }
    /// Consumes earlier wake-ups, and asks for one more. Unarmed, a change costs no system call.
    void arm();

    /// Why the last registration was refused, with amounts: a clause without a final full stop.
    [[nodiscard]] std::string last_refusal() const;

    /// Its blocks serve `pin` and `cached` without a system call.
    [[nodiscard]] UserHeap& user_heap() { return user_heap_; }

protected:
    [[nodiscard]] PageWatch* watch() const { return watch_.get(); }

private:
    using Spender = PinBudget::Spender;

    /// Kept as numbers, since a pipeline under pressure is refused often and never asks why.
    struct Refusal {
        std::size_t charge = 0;
        std::size_t pinned = 0;
        std::size_t reserve = 0;
        std::size_t allowance = 0;
        int code = 0; ///< An errno value, or 0 for our own budget.
    };

    template <typename Attempt>
    Pin spend(std::size_t charge, Spender spender, Attempt attempt);
    Pin allocate(std::size_t length, Access access, Rail rail, PoolChunk* pooled);
    Pin pin_afresh(std::byte* base, std::size_t length, Access access);
    bool start_watching(AddressRange range);
    int register_timed(std::byte* base, std::size_t length, Access access, RailSet rails, Registration& out);
    [[nodiscard]] bool could_cache(AddressRange range) const;
    [[nodiscard]] LinearCost on_all_rails(const CostEstimate& estimate) const;

    std::unique_ptr<HostMemory> host_;
    RegistrationTimer timer_;
    PinBudget budget_; ///< Before every pin, since each refunds it.
    Registrar& registrar_;
    Counters& counters_;
    std::size_t external_ = 0;
    Refusal refusal_;
    Topology topology_;
    std::unique_ptr<PageWatch> watch_;
    Sightings sightings_;
    RegistrationCache cache_;
    UserHeap user_heap_;
};

} // namespace ibring
