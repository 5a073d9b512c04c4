#include "memory/pinned_memory.hpp"

#include "common/text.hpp"

#include <fmt/core.h>

#include <bit>
#include <cerrno>
#include <system_error>

namespace ibring {

PinnedMemory::PinnedMemory(Registrar& registrar, const Settings& settings, Counters& counters, Log log,
                           std::size_t limit, std::unique_ptr<PageWatch> watch)
    : budget_(registrar, counters, limit), registrar_(registrar), counters_(counters), log_(std::move(log)),
      ignore_changes_(settings.inject.stale_cache), watch_(std::move(watch)),
      cache_(counters, settings.cache_bytes != 0 ? settings.cache_bytes : limit / 4 * 3,
             settings.cache_entries) {}

PinnedMemory::~PinnedMemory() {
    // The program may still read what it never freed.
    for (auto& [base, block] : blocks_) {
        [[maybe_unused]] const std::byte* const left_mapped = block.pages.release();
    }
}

/// `attempt` returns an errno value, or fills in a Registration and any pages that are to end with it.
template <typename Attempt>
Pin PinnedMemory::spend(std::size_t charge, Spender spender, Attempt attempt) {
    if (budget_.shortfall(charge, spender) != 0) {
        collect();
    }
    int code = 0;
    if (cache_.evict(budget_.shortfall(charge, spender))) {
        Registration made;
        AnonymousPages pages;
        code = attempt(made, pages);
        // Others in this process draw on the kernel's limit too. Bad pages are not a shortage.
        if (code != 0 && code != EFAULT && cache_.evict_all()) {
            code = attempt(made, pages);
        }
        if (code == 0) {
            return budget_.adopt(made, charge, std::move(pages));
        }
    }
    refusal_ = {charge, budget_.pinned(), budget_.reserve(spender), code};
    return {};
}

void PinnedMemory::set_external(std::size_t bytes) {
    budget_.refund(std::exchange(external_, bytes));
    budget_.add(bytes);
    cache_.evict(budget_.shortfall(0, Spender::user));
}

Pin PinnedMemory::allocate(std::size_t length, Access access, Rail rail) {
    const std::size_t charge = budget_.charge_for({0, length}, only(rail));
    length = align_up(length, page_size());
    return spend(charge, Spender::transport, [&](Registration& out, AnonymousPages& pages) {
        if (registrar_.provides_memory()) {
            return registrar_.allocate(length, access, only(rail), out);
        }
        pages = map_on_node(length, 1, registrar_.numa_node(rail));
        return pages ? registrar_.register_memory(pages.get(), length, access, only(rail), out) : ENOMEM;
    });
}

Pin PinnedMemory::pin(std::byte* base, std::size_t length, Access access) {
    if (Pin block = find_block(AddressRange::of(base, length))) {
        return block;
    }
    return pin_afresh(base, length, access);
}

Pin PinnedMemory::cached(std::byte* base, std::size_t length, Access access, std::size_t eager_up_to) {
    const AddressRange range = AddressRange::of(base, length);
    Pin found = find_block(range);
    const std::size_t charge = budget_.charge_for(range, all_rails);
    // The watch starts before the registration, so no change can fall between them.
    const bool watched = !found && length != 0 && cache_.could_hold(charge) && start_watching(range);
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

void PinnedMemory::collect() {
    if (watch_ == nullptr || !watch_->has_changes()) {
        return;
    }
    for (const AddressRange pages : watch_->take_changes()) {
        if (!ignore_changes_) {
            cache_.invalidate(pages);
        }
    }
}

void PinnedMemory::arm() {
    if (watch_ != nullptr) {
        watch_->arm();
    }
}

std::string PinnedMemory::last_refusal() const {
    const std::string amounts = fmt::format("{} more cannot be pinned on top of {}",
                                            format_size(refusal_.charge), format_size(refusal_.pinned));
    const std::size_t needed = refusal_.pinned + refusal_.charge + refusal_.reserve;
    if (refusal_.code != 0) {
        return fmt::format("{}: the system refused ({}), and a limit of at least {} is needed", amounts,
                           std::generic_category().message(refusal_.code), format_size(needed));
    }
    return fmt::format("{}: the limit is {}, and at least {} is needed", amounts,
                       format_size(budget_.limit()), format_size(needed));
}

void* PinnedMemory::allocate_for_user(std::size_t length, std::size_t alignment) {
    const AddressRange size = AddressRange{0, std::max<std::size_t>(length, 1)}.pages();
    Block block;
    block.pin =
        spend(budget_.charge_for(size, all_rails), Spender::user, [&](Registration& out, AnonymousPages&) {
            block.pages = map_on_node(size.end, std::bit_ceil(alignment), topology_.local_node());
            return block.pages
                       ? registrar_.register_memory(block.pages.get(), size.end, Access::all, all_rails, out)
                       : ENOMEM;
        });
    if (!block.pin) {
        throw Error("", fmt::format("MPI_Alloc_mem of {} failed, as {}", format_size(length), last_refusal()),
                    std::string(raise_pin_limit) + ", or leave out mpool_hints=ibring");
    }
    std::byte* const base = block.pages.get();
    blocks_.emplace(base, std::move(block));
    return base;
}

void PinnedMemory::free_for_user(void* base) {
    if (blocks_.erase(static_cast<std::byte*>(base)) == 0) {
        log_.warn(Error("", fmt::format("{} is not the start of a block from MPI_Alloc_mem", base),
                        "free each block once, by the address that it was given"));
    }
}

Pin PinnedMemory::pin_afresh(std::byte* base, std::size_t length, Access access) {
    return spend(budget_.charge_for(AddressRange::of(base, length), all_rails), Spender::user,
                 [&](Registration& out, AnonymousPages&) {
                     return registrar_.register_memory(base, length, access, all_rails, out);
                 });
}

bool PinnedMemory::start_watching(AddressRange range) {
    if (watch_ == nullptr) {
        return false;
    }
    const bool watched = watch_->watch(range.pages());
    collect();
    return watched || ignore_changes_;
}

AnonymousPages PinnedMemory::map_on_node(std::size_t length, std::size_t alignment, int node) {
    AnonymousPages pages = map_pages(length, alignment);
    if (pages) {
        topology_.bind(pages.get(), length, node);
    }
    return pages;
}

Pin PinnedMemory::find_block(AddressRange range) const {
    const auto after = blocks_.upper_bound(reinterpret_cast<std::byte*>(range.begin));
    if (after == blocks_.begin()) {
        return {};
    }
    const auto& [base, block] = *std::prev(after);
    return AddressRange::of(base, block.pin.registration().length).contains(range) ? block.pin.share()
                                                                                   : Pin();
}

std::size_t PinnedMemory::charge(std::size_t length, RailSet rails) const {
    return budget_.charge_for({0, length}, rails);
}

} // namespace ibring
