#include "memory/pinned_memory.hpp"

#include "common/text.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

namespace ibring {

PinnedMemory::PinnedMemory(Registrar& registrar, const Settings& settings, Counters& counters, Log log,
                           std::size_t limit, std::unique_ptr<PageWatch> watch,
                           RegistrationTimer::Clock clock, std::unique_ptr<HostMemory> host)
    : host_(std::move(host)), timer_{.clock = clock},
      budget_(registrar, counters, timer_, limit, host_ ? &host_->account() : nullptr), registrar_(registrar),
      counters_(counters), watch_(std::move(watch)), sightings_(settings.cache_entries),
      cache_(counters, sightings_, settings.cache_bytes != 0 ? settings.cache_bytes : limit / 4 * 3,
             settings.cache_entries),
      user_heap_(*this, topology_, std::move(log)) {}

/// `attempt` returns an errno value, or fills in a Registration and any pages that are to end with it.
template <typename Attempt>
Pin PinnedMemory::spend(std::size_t charge, Spender spender, Attempt attempt) {
    const PinBudget::Request request(budget_, charge, spender);
    if (request.shortfall() != 0) {
        collect();
    }
    int code = 0;
    if (cache_.evict(request.shortfall())) {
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
    refusal_ = {charge, budget_.pinned(), budget_.reserve(spender), budget_.allowance(), code};
    return {};
}

void PinnedMemory::set_external(std::size_t bytes) {
    if (bytes == external_) {
        return;
    }
    const PinBudget::Request request(budget_, bytes - std::min(bytes, external_), Spender::user);
    cache_.evict(request.shortfall());
    budget_.refund(external_);
    budget_.add(bytes);
    external_ = bytes;
}

std::size_t PinnedMemory::spare() const {
    const std::size_t reach = host_ ? host_->account().within_reach() : limit();
    return std::min(limit(), reach - std::min(reach, budget_.pinned()));
}

ListMemory PinnedMemory::allocate_from_pool(std::size_t length, Access access, Rail rail) {
    ListMemory memory;
    memory.pin = allocate(length, access, rail, host_ ? &memory.pages : nullptr);
    if (!memory.pin) {
        memory.pages.hand_back();
    } else if (host_) {
        host_->announce_growth();
    }
    return memory;
}

void PinnedMemory::serve_host() {
    if (!host_) {
        return;
    }
    host_->account().update_counters();
    if (!cache_.evict(host_->account().recalled())) {
        cache_.evict_all();
    }
}

/// A chunk of the pool is tried first if there is a place, `pooled`, to keep it in.
Pin PinnedMemory::allocate(std::size_t length, Access access, Rail rail, PoolChunk* pooled) {
    const std::size_t charge = budget_.charge_for({0, length}, only(rail));
    length = align_up(length, page_size());
    return spend(charge, Spender::transport, [&](Registration& out, AnonymousPages& pages) {
        if (registrar_.provides_memory()) {
            return registrar_.allocate(length, access, only(rail), out);
        }
        if (pooled != nullptr && !*pooled) {
            *pooled = host_->pool().take(length, registrar_.numa_node(rail), topology_);
        }
        if (pooled != nullptr && *pooled) {
            return register_timed(pooled->data(), length, access, only(rail), out);
        }
        pages = map_pages(length);
        if (!pages) {
            return ENOMEM;
        }
        topology_.bind(pages.get(), length, registrar_.numa_node(rail));
        // Pinning would fault them in anyway, and that must not pass for the cost of a registration.
        for (std::size_t offset = 0; offset < length; offset += page_size()) {
            pages.get()[offset] = std::byte{};
        }
        return register_timed(pages.get(), length, access, only(rail), out);
    });
}

Pin PinnedMemory::pin(std::byte* base, std::size_t length, Access access) {
    if (Pin block = user_heap_.find(AddressRange::of(base, length))) {
        return block;
    }
    return pin_afresh(base, length, access);
}

Sighting PinnedMemory::sight(const std::byte* base, std::size_t length, Access access) {
    const AddressRange range = AddressRange::of(base, length);
    if (user_heap_.find(range)) {
        return {Sighting::Kind::cached};
    }
    Sighting sighting{Sighting::Kind::uncacheable};
    if (could_cache(range)) {
        watch_->note_traffic(length);
        collect();
        sighting = sightings_.count(range, [&] { return start_watching(range); });
        if (cache_.find(range, access)) {
            sighting.kind = Sighting::Kind::cached;
        }
    }
    return sighting;
}

Pin PinnedMemory::cached(std::byte* base, std::size_t length, Access access) {
    const AddressRange range = AddressRange::of(base, length);
    Pin found = user_heap_.find(range);
    // The watch starts before the registration, so no change can fall between them.
    const bool watched = !found && could_cache(range) && start_watching(range);
    if (watched) {
        found = cache_.find(range, access);
    }
    if (found) {
        ++counters_.cache_hits;
        return found;
    }
    ++counters_.cache_misses;
    const std::size_t charge = budget_.charge_for(range, all_rails);
    if (!watched || !cache_.make_room(charge)) {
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
        cache_.invalidate(pages);
        sightings_.pages_changed(pages);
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
    const std::size_t ceiling = host_ ? host_->account().ceiling() : budget_.limit();
    if (host_ && needed <= ceiling) {
        return fmt::format(
            "{}: this host's ranks may pin {} together (btl_ibring_host_pinned_limit), the others "
            "leave {} of it, and at least {} is needed",
            amounts, format_size(host_->account().host_budget()), format_size(refusal_.allowance),
            format_size(needed));
    }
    return fmt::format("{}: the limit is {}, and at least {} is needed", amounts, format_size(ceiling),
                       format_size(needed));
}

Pin PinnedMemory::pin_afresh(std::byte* base, std::size_t length, Access access) {
    return spend(budget_.charge_for(AddressRange::of(base, length), all_rails), Spender::user,
                 [&](Registration& out, AnonymousPages&) {
                     return register_timed(base, length, access, all_rails, out);
                 });
}

bool PinnedMemory::start_watching(AddressRange range) {
    const bool watched = watch_->watch(range.pages());
    collect();
    return watched;
}

int PinnedMemory::register_timed(std::byte* base, std::size_t length, Access access, RailSet rails,
                                 Registration& out) {
    return timer_.time(timer_.registering, length, registrar_.charges_per_page(rails),
                       [&] { return registrar_.register_memory(base, length, access, rails, out); });
}

bool PinnedMemory::could_cache(AddressRange range) const {
    return watch_ != nullptr && range.size() != 0 && cache_.could_hold(budget_.charge_for(range, all_rails));
}

LinearCost PinnedMemory::on_all_rails(const CostEstimate& estimate) const {
    const auto devices =
        static_cast<double>(std::max<std::size_t>(registrar_.charges_per_page(all_rails), 1));
    return {estimate.cost().fixed_ns * devices, estimate.cost().ns_per_byte * devices};
}

std::size_t PinnedMemory::charge(std::size_t length, RailSet rails) const {
    return budget_.charge_for({0, length}, rails);
}

} // namespace ibring
