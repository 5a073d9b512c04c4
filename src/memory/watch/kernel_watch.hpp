// The page watch that asks the kernel.
#pragma once

#include "memory/cache/range_set.hpp"
#include "memory/watch/address_space.hpp"
#include "memory/watch/page_watch.hpp"
#include "memory/watch/silent_calls.hpp"
#include "memory/watch/userfaultfd.hpp"

namespace ibring {

/// The kernel does not merge a watched mapping with one that is not, and mremap fails across the seam.
/// So this watches whole mappings, and with them their adjoining anonymous neighbours, which may be slices
/// of the same block that the program has locked or protected for a while.
///
/// Events alone are not enough. The kernel frees an address before it sends the event, so another thread
/// may reuse it first, and shmat(SHM_REMAP) sends none. So `watch` also asks the kernel, every time.
class KernelWatch final : public PageWatch {
public:
    /// Throws Error if the kernel refuses.
    KernelWatch();
    ~KernelWatch() override;

    bool watch(AddressRange pages) override;
    void note_traffic(std::size_t bytes) override;

private:
    void unmapped(AddressRange pages) override;

    std::optional<std::uintptr_t> watched_up_to(AddressRange pages);
    bool adopt(std::uintptr_t address);
    bool has_mappings_to_spare();
    void forget(AddressRange pages);

    AddressSpace address_space_;
    SilentCalls silent_calls_;
    Userfaultfd kernel_;
    RangeSet<AddressRange> adopted_; ///< Disjoint. Each was one mapping when a buffer in it was watched.
    std::size_t adoptions_ = 0;
    bool crowded_ = false;
};

} // namespace ibring
