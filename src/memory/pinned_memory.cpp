#include "memory/pinned_memory.hpp"

#include "common/text.hpp"
#include "memory/pin_budget.hpp"
#include "memory/registration_cache.hpp"
#include "topology/topology.hpp"

#include <fmt/core.h>

#include <bit>
#include <cerrno>
#include <map>
#include <system_error>

namespace ibring {

using Spender = PinBudget::Spender;

class PinnedMemory::Parts {
public:
    Parts(Registrar& registrar, const Settings& settings, Counters& counters, Log log, std::size_t limit,
          std::unique_ptr<PageWatch> watch)
        : budget(registrar, counters, limit), registrar_(registrar), counters_(counters),
          log_(std::move(log)), ignore_changes_(settings.inject.stale_cache), watch_(std::move(watch)),
          cache_(counters, settings.cache_bytes != 0 ? settings.cache_bytes : limit / 4 * 3,
                 settings.cache_entries) {}

    ~Parts() {
        // The program may still read what it never freed.
        for (auto& [end, block] : blocks_) {
            [[maybe_unused]] const std::byte* const left_mapped = block.pages.release();
        }
    }

    Pin allocate(std::size_t length, Access access, Rail rail) {
        const std::size_t charge = budget.charge_for({0, length}, only(rail));
        length = align_up(length, page_size());
        AnonymousPages pages;
        return spend(charge, Spender::transport, pages, [&](Registration& out) {
            if (registrar_.provides_memory()) {
                return registrar_.allocate(length, access, only(rail), out);
            }
            pages = map_on_node(length, 1, registrar_.numa_node(rail));
            return pages ? registrar_.register_memory(pages.get(), length, access, only(rail), out) : ENOMEM;
        });
    }

    Pin pin(std::byte* base, std::size_t length, Access access) {
        if (Pin block = find_block(AddressRange::of(base, length))) {
            return block;
        }
        return pin_afresh(base, length, access);
    }

    Pin cached(std::byte* base, std::size_t length, Access access, std::size_t eager_up_to) {
        const AddressRange range = AddressRange::of(base, length);
        Pin found = find_block(range);
        const std::size_t charge = budget.charge_for(range, all_rails);
        // The watch starts before the registration, so no change can fall between them.
        const bool watched = !found && length != 0 && cache_.could_hold(charge) && watch(range);
        if (watched) {
            found = cache_.find(range, access);
        }
        if (found) {
            ++counters_.cache_hits;
            return found;
        }
        ++counters_.cache_misses;
        if (!watched || (length > eager_up_to && !cache_.seen_before(range)) || !cache_.make_room(charge)) {
            return {};
        }
        Pin made = pin_afresh(base, length, access);
        if (made) {
            cache_.insert(made.share(), access, charge);
        }
        return made;
    }

    void collect() {
        if (watch_ == nullptr || !watch_->has_changes()) {
            return;
        }
        for (const AddressRange pages : watch_->take_changes()) {
            if (!ignore_changes_) {
                cache_.invalidate(pages);
            }
        }
    }

    [[nodiscard]] std::string last_refusal() const {
        const std::string amounts = fmt::format("{} more cannot be pinned on top of {}",
                                                format_size(refusal_.charge), format_size(refusal_.pinned));
        const std::size_t needed = refusal_.pinned + refusal_.charge + refusal_.reserve;
        if (refusal_.code != 0) {
            return fmt::format("{}: the system refused ({}), and a limit of at least {} is needed", amounts,
                               std::generic_category().message(refusal_.code), format_size(needed));
        }
        return fmt::format("{}: the limit is {}, and at least {} is needed", amounts,
                           format_size(budget.limit()), format_size(needed));
    }

    void* allocate_for_user(std::size_t length, std::size_t alignment) {
        const AddressRange size = AddressRange{0, std::max<std::size_t>(length, 1)}.pages();
        Block block;
        AnonymousPages none;
        block.pin = spend(budget.charge_for(size, all_rails), Spender::user, none, [&](Registration& out) {
            block.pages = map_on_node(size.end, std::bit_ceil(alignment), topology_.local_node());
            return block.pages
                       ? registrar_.register_memory(block.pages.get(), size.end, Access::all, all_rails, out)
                       : ENOMEM;
        });
        if (!block.pin) {
            throw Error("",
                        fmt::format("MPI_Alloc_mem of {} failed, as {}", format_size(length), last_refusal()),
                        std::string(raise_pin_limit) + ", or leave out mpool_hints=ibring");
        }
        std::byte* const base = block.pages.get();
        blocks_.emplace(base, std::move(block));
        return base;
    }

    void free_for_user(void* base) {
        if (blocks_.erase(static_cast<std::byte*>(base)) == 0) {
            log_.warn(Error("", fmt::format("{} is not the start of a block from MPI_Alloc_mem", base),
                            "free each block once, by the address that it was given"));
        }
    }

    PinBudget budget;

private:
    struct Block {
        AnonymousPages pages;
        Pin pin;
    };

    /// Kept as numbers, since a pipeline under pressure is refused often and never asks why.
    struct Refusal {
        std::size_t charge = 0;
        std::size_t pinned = 0;
        std::size_t reserve = 0;
        int code = 0; ///< An errno value, or 0 for our own budget.
    };

    /// `attempt` fills in a Registration, and perhaps `pages`, or returns an errno value.
    template <typename Attempt>
    Pin spend(std::size_t charge, Spender spender, AnonymousPages& pages, Attempt attempt) {
        if (budget.shortfall(charge, spender) != 0) {
            collect();
        }
        int code = 0;
        if (cache_.evict(budget.shortfall(charge, spender))) {
            Registration made;
            code = attempt(made);
            // Others in this process draw on the kernel's limit too. Bad pages are not a shortage.
            if (code != 0 && code != EFAULT && cache_.evict_all()) {
                code = attempt(made);
            }
            if (code == 0) {
                return budget.adopt(made, charge, std::move(pages));
            }
        }
        refusal_ = {charge, budget.pinned(), budget.reserve(spender), code};
        return {};
    }

    Pin pin_afresh(std::byte* base, std::size_t length, Access access) {
        AnonymousPages none;
        return spend(budget.charge_for(AddressRange::of(base, length), all_rails), Spender::user, none,
                     [&](Registration& out) {
                         return registrar_.register_memory(base, length, access, all_rails, out);
                     });
    }

    bool watch(AddressRange range) {
        if (watch_ == nullptr) {
            return false;
        }
        const bool watched = watch_->watch(range.pages());
        collect();
        return watched || ignore_changes_;
    }

    AnonymousPages map_on_node(std::size_t length, std::size_t alignment, int node) {
        AnonymousPages pages = map_pages(length, alignment);
        if (pages) {
            topology_.bind(pages.get(), length, node);
        }
        return pages;
    }

    Pin find_block(AddressRange range) const {
        const auto after = blocks_.upper_bound(reinterpret_cast<std::byte*>(range.begin));
        if (after == blocks_.begin()) {
            return {};
        }
        const auto& [base, block] = *std::prev(after);
        return AddressRange::of(base, block.pin.registration().length).contains(range) ? block.pin.share()
                                                                                       : Pin();
    }

    Registrar& registrar_;
    Counters& counters_;
    Log log_;
    bool ignore_changes_;
    Refusal refusal_;
    Topology topology_;
    std::unique_ptr<PageWatch> watch_;
    RegistrationCache cache_;
    std::map<std::byte*, Block> blocks_;
};

PinnedMemory::PinnedMemory(Registrar& registrar, const Settings& settings, Counters& counters, const Log& log,
                           std::size_t limit, std::unique_ptr<PageWatch> watch)
    : parts_(std::make_unique<Parts>(registrar, settings, counters, log, limit, std::move(watch))) {}

PinnedMemory::~PinnedMemory() = default;

std::size_t PinnedMemory::limit() const {
    return parts_->budget.limit();
}

std::size_t PinnedMemory::charge(std::size_t length, RailSet rails) const {
    return parts_->budget.charge_for({0, length}, rails);
}

void PinnedMemory::charge_external(std::size_t bytes) {
    parts_->budget.add(bytes);
}

Pin PinnedMemory::allocate(std::size_t length, Access access, Rail rail) {
    return parts_->allocate(length, access, rail);
}

Pin PinnedMemory::pin(std::byte* base, std::size_t length, Access access) {
    return parts_->pin(base, length, access);
}

Pin PinnedMemory::cached(std::byte* base, std::size_t length, Access access, std::size_t eager_up_to) {
    return parts_->cached(base, length, access, eager_up_to);
}

void PinnedMemory::collect() {
    parts_->collect();
}

std::string PinnedMemory::last_refusal() const {
    return parts_->last_refusal();
}

void* PinnedMemory::allocate_for_user(std::size_t length, std::size_t alignment) {
    return parts_->allocate_for_user(length, alignment);
}

void PinnedMemory::free_for_user(void* base) {
    parts_->free_for_user(base);
}

} // namespace ibring
