// Random use of the cache, against a model that knows when each page last changed.
#include "rig.hpp"

#include <rapidcheck.h>

#include <algorithm>
#include <vector>

namespace ibring {
namespace {

constexpr std::size_t pages = 24;

std::size_t below(std::size_t bound) {
    return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bound));
}

void use_at_random() {
    const Settings settings{.cache_bytes = (1 + below(40)) * page, .cache_entries = below(10)};
    Rig rig((4 + below(80)) * page, settings);
    rig.registrar.devices = 1 + below(2);
    std::vector<Pin> held(3);
    std::vector<std::uint32_t> last_stale_key(pages + 8);

    for (int step = 0; step < 150; ++step) {
        // Half-page steps make equal, nested and overlapping ranges all common.
        const std::uintptr_t begin = page + below(2 * pages) * page / 2;
        const AddressRange range{begin, begin + (1 + below(10)) * page / 2};
        auto* const base = reinterpret_cast<std::byte*>(begin);
        const auto first = last_stale_key.begin() + static_cast<long>(range.pages().begin / page);
        const auto last = last_stale_key.begin() + static_cast<long>(range.pages().end / page);
        const std::size_t action = below(8);
        if (action == 0) {
            rig.watch->report(base, range.size());
            std::fill(first, last, rig.registrar.last_key);
        } else if (action == 1) {
            held[below(held.size())] = rig.memory.pin(base, range.size(), Access::all);
        } else {
            const Access access = std::array{Access::remote_read, Access::local_write, Access::all}[below(3)];
            const std::uint32_t newest = rig.registrar.last_key;
            rig.memory.sight(base, range.size(), access);
            if (Pin pin = rig.memory.cached(base, range.size(), access)) {
                const std::uint32_t key = pin.registration().local_keys[0];
                const FakeRegistrar::Record record = rig.registrar.live.at(key);
                RC_ASSERT(key > *std::max_element(first, last));
                RC_ASSERT(record.range.contains(range) && allows(record.access, access));
                RC_ASSERT(key <= newest || (record.range == range && record.access == access));
                RC_ASSERT(rig.key(base, range.size(), access) != 0U);
                RC_ASSERT(rig.registrar.last_key == std::max(key, newest));
                held[below(held.size())] = action == 2 ? std::move(pin) : Pin();
            }
        }
        RC_ASSERT(rig.counters.pinned_bytes == rig.registrar.pinned);
        RC_ASSERT(rig.counters.pinned_peak <= rig.memory.limit());
        RC_ASSERT(rig.counters.cache_entries <= settings.cache_entries);
    }
    held.clear();
    RC_ASSERT(rig.registrar.pinned <= settings.cache_bytes);
    RC_ASSERT(rig.registrar.live.size() == rig.counters.cache_entries);
}

TEST(Cache, IsNeverStaleWiderOrLargerThanAllowed) {
    EXPECT_TRUE(rc::check(use_at_random));
}

} // namespace
} // namespace ibring
