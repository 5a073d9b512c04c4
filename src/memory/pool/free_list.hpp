// A pool of equal, registered buffers that grows by whole chunks.
#pragma once

#include "ibring/counters.hpp"
#include "memory/pinned_memory.hpp"
#include "memory/pool/poison.hpp"

#include <memory>
#include <string>
#include <vector>

namespace ibring {

class FreeList;

struct Fragment {
    std::byte* data = nullptr;
    const Registration* registration = nullptr;
    FreeList* list = nullptr;
    Fragment* next_free = nullptr;
    std::uint32_t ordinal = 0; ///< Its place in the order in which the list grew.
    std::uint32_t leases = 0;
};

/// Not thread-safe. Under AddressSanitizer, touching an item that is not out is an error.
class FreeList {
public:
    struct Shape {
        std::string name;
        std::size_t item_size = 0;
        std::size_t minimum = 0; ///< In items, like the next two.
        std::size_t maximum = 0;
        std::size_t per_chunk = 1; ///< A longer list grows by more, up to doubling.
        Access access = Access::local_read;
        Rail rail = 0;
        bool essential = true; ///< Otherwise the caller can do without, and `acquire` never throws.
    };

    static constexpr std::size_t item_alignment = 64;
    /// How many times in a row a list without any item may fail to grow.
    static constexpr std::size_t patience = 4096;

    /// Allocates the minimum, or throws Error.
    FreeList(PinnedMemory& memory, Counters& counters, Shape shape);
    FreeList(const FreeList&) = delete;
    FreeList& operator=(const FreeList&) = delete;
    ~FreeList();

    /// The length, in whole pages, that the constructor allocates.
    [[nodiscard]] static std::size_t minimum_bytes(const Shape& shape);

    /// Null means "empty for now". Throws Error when the list has no item that could come back, and has
    /// run out of patience.
    Fragment* acquire() {
        if (free_ == nullptr && !grow()) {
            return nullptr;
        }
        Fragment* const fragment = std::exchange(free_, free_->next_free);
        ++out_;
        if (++counters_.fragments_out > counters_.fragments_peak) {
            counters_.fragments_peak = counters_.fragments_out;
        }
        unpoison(fragment->data, shape_.item_size);
        return fragment;
    }

    void release(Fragment* fragment) noexcept {
        poison(fragment->data, shape_.item_size);
        fragment->next_free = std::exchange(free_, fragment);
        --out_;
        --counters_.fragments_out;
    }

    [[nodiscard]] std::size_t item_size() const { return shape_.item_size; }
    [[nodiscard]] std::size_t size() const { return owned_; }
    /// An item can be had without growing.
    [[nodiscard]] bool has_idle() const { return free_ != nullptr; }

    /// Unpins the newest chunks, and hands them to the host's pool, as long as none of their items is out and
    /// `keep` items remain.
    void trim(std::size_t keep);

private:
    struct Chunk {
        ListMemory memory;
        std::vector<Fragment> fragments;
    };

    bool grow();
    bool add_chunk(std::size_t items);
    [[nodiscard]] Error exhausted() const;

    Fragment* free_ = nullptr;
    std::size_t out_ = 0;
    Counters& counters_;
    Shape shape_;
    PinnedMemory& memory_;
    std::vector<Chunk> chunks_;
    std::size_t owned_ = 0;
    std::size_t failures_ = 0;
};

/// A share in a free list's item, which goes back with the last share. Empty when the list had none.
class Lease {
public:
    Lease() = default;
    explicit Lease(FreeList& list) : Lease(list.acquire()) {}
    /// A further share in an item that is out.
    explicit Lease(Fragment* fragment) : fragment_(fragment) {
        if (fragment != nullptr) {
            ++fragment->leases;
        }
    }

    explicit operator bool() const { return fragment_ != nullptr; }
    [[nodiscard]] Fragment* fragment() const { return fragment_.get(); }
    [[nodiscard]] std::byte* data() const { return fragment_->data; }
    [[nodiscard]] const Registration* registration() const { return fragment_->registration; }
    [[nodiscard]] Lease share() const { return Lease(fragment_.get()); }

    /// Hands this share to a device, which knows the item only by its address. `reclaim` takes it back.
    Fragment* lend() { return fragment_.release(); }
    static Lease reclaim(Fragment* fragment) {
        Lease lease;
        lease.fragment_.reset(fragment);
        return lease;
    }

private:
    struct Return {
        void operator()(Fragment* fragment) const {
            if (--fragment->leases == 0) {
                fragment->list->release(fragment);
            }
        }
    };
    std::unique_ptr<Fragment, Return> fragment_;
};

} // namespace ibring
