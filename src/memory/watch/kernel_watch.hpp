// The page watch that misses nothing: the kernel's.
#pragma once

#include "memory/cache/range_set.hpp"
#include "memory/watch/address_space.hpp"
#include "memory/watch/page_watch.hpp"
#include "memory/watch/userfaultfd.hpp"

#include <list>

namespace ibring {

/// Watches whole mappings: watching a part would split the mapping, and the user's mremap would then fail.
///
/// Events alone are not enough. The kernel frees an address before it sends the event, so another thread
/// may reuse it first, and shmat(SHM_REMAP) sends none. So `watch` also asks the kernel, every time.
class KernelWatch final : public PageWatch {
public:
    /// Beyond `capacity` mappings, it lets go of the least recently used. Throws Error if refused.
    explicit KernelWatch(std::size_t capacity);
    ~KernelWatch() override;

    bool watch(AddressRange pages) override;

private:
    using Watched = std::list<AddressRange>::iterator;

    void unmapped(AddressRange pages) override;

    std::optional<Watched> watched_at(AddressRange pages);
    bool adopt(std::uintptr_t address);
    bool has_mappings_to_spare();
    void release_within(AddressRange pages);
    void forget(AddressRange pages);
    void remember(AddressRange pages, Watched before);

    std::size_t capacity_;
    AddressSpace address_space_;
    Userfaultfd kernel_;
    std::list<AddressRange> by_age_; ///< Disjoint, and least recently used first.
    RangeSet<Watched> by_address_;
    std::size_t adoptions_ = 0;
    bool crowded_ = false;
};

} // namespace ibring
