#include "memory/pool/free_list.hpp"
#include "rig.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

namespace ibring {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Access reading = Access::remote_read;

/// The fake registrar never touches memory, so any address will do.
std::byte* at(std::size_t page_number, std::size_t offset = 0) {
    return reinterpret_cast<std::byte*>((page_number + 16) * page + offset);
}

TEST(Budget, ChargesWholePagesPerDeviceAndOverlapsTwice) {
    Rig rig;
    rig.registrar.devices = 2;
    Pin straddling = rig.memory.pin(at(0, page - 1), 2, reading);
    EXPECT_EQ(rig.counters.pinned_bytes, 4 * page);
    const Pin overlapping = rig.memory.pin(at(1), 1, reading);
    const Pin own = rig.memory.allocate(1, reading, 0);
    rig.memory.set_external(page);
    EXPECT_EQ(rig.counters.pinned_bytes, 8 * page);
    straddling.reset();
    EXPECT_EQ(rig.counters.pinned_bytes, 4 * page);
    EXPECT_EQ(rig.counters.pinned_peak, 8 * page);
}

TEST(Budget, KeepsAReserveForTheTransport) {
    Rig rig(16 * page);
    const Pin user = rig.memory.pin(at(0), 12 * page, reading);
    EXPECT_TRUE(user);
    EXPECT_FALSE(rig.memory.pin(at(20), 1, reading));
    const Pin own = rig.memory.allocate(4 * page, reading, 0);
    ASSERT_TRUE(own);
    EXPECT_EQ(std::count(own.registration().base, own.registration().base + 4 * page, std::byte{}), 4 * page);
    EXPECT_FALSE(rig.memory.allocate(1, reading, 0));
    EXPECT_THAT(rig.memory.last_refusal(), HasSubstr(std::to_string(17 * page / kib) + "k is needed"));
}

TEST(Budget, EvictsOnlyWhenThatHelps) {
    Rig rig(16 * page);
    rig.key(at(0), 4 * page);
    const Pin busy = rig.memory.cached(at(4), 4 * page, reading);
    EXPECT_FALSE(rig.memory.pin(at(20), 9 * page, reading));
    EXPECT_EQ(rig.counters.cache_evictions, 0);
    EXPECT_TRUE(rig.memory.pin(at(20), 8 * page, reading));
    EXPECT_EQ(rig.counters.cache_evictions, 1);
}

TEST(Budget, EvictsAndRetriesOnceWhenTheKernelRefuses) {
    Rig rig;
    rig.registrar.kernel_limit = 4 * page;
    rig.key(at(0), 4 * page);
    EXPECT_TRUE(rig.memory.pin(at(8), page, reading));
    rig.key(at(0), page);
    rig.registrar.attempts = 0;
    EXPECT_FALSE(rig.memory.pin(at(8), 5 * page, reading));
    EXPECT_EQ(rig.registrar.attempts, 2);
    EXPECT_THAT(rig.memory.last_refusal(), HasSubstr("the system refused"));
    EXPECT_EQ(rig.counters.pinned_bytes, 0);
}

TEST(Budget, KeepsTheCacheWhenPagesAreBad) {
    Rig rig;
    rig.key(at(0), page);
    rig.registrar.error = EFAULT;
    EXPECT_FALSE(rig.memory.pin(at(8), page, Access::local_write));
    EXPECT_EQ(rig.counters.cache_entries, 1);
}

TEST(Cache, ServesAnyRangeWithinAnEntry) {
    Rig rig;
    EXPECT_EQ(rig.key(at(0), 8 * page), 1);
    EXPECT_EQ(rig.key(at(2, 5), 3 * page), 1);
    EXPECT_EQ(rig.counters.cache_hits, 1);
    EXPECT_EQ(rig.counters.cache_misses, 1);
}

TEST(Cache, CountsUsesUntilThePagesChange) {
    Rig rig;
    const auto sight = [&] { return rig.memory.sight(at(0), 8 * page, reading); };
    for (int life = 0; life < 2; ++life) {
        EXPECT_EQ(sight().kind, Sighting::Kind::fresh);
        for (std::uint32_t earlier = 1; earlier < 6; ++earlier) {
            const Sighting sighting = sight();
            EXPECT_EQ(sighting.kind, Sighting::Kind::seen);
            EXPECT_EQ(sighting.earlier_uses, earlier);
        }
        EXPECT_TRUE(rig.memory.cached(at(0), 8 * page, reading));
        EXPECT_EQ(sight().kind, Sighting::Kind::cached);
        rig.watch->report(at(7), 1);
    }
    EXPECT_EQ(rig.memory.sight(at(0), 64 * mib, reading).kind, Sighting::Kind::uncacheable);
}

TEST(Cache, NeverWidensBytesOrAccess) {
    Rig rig;
    EXPECT_EQ(rig.key(at(0, 1), 2 * page), 1);
    EXPECT_EQ(rig.key(at(0), 2), 2);
    EXPECT_EQ(rig.key(at(1), page, Access::local_write), 3);
    EXPECT_EQ(rig.registrar.live.at(3).range, AddressRange::of(at(1), page));
    EXPECT_EQ(rig.registrar.live.at(3).access, Access::local_write);
    EXPECT_EQ(rig.key(at(1), page), 1);
    EXPECT_EQ(rig.key(at(0, 1), page, Access::local_read), 1);
}

TEST(Cache, EvictsTheLeastRecentlyUsed) {
    for (const Settings& settings : {Settings{.cache_entries = 2}, Settings{.cache_bytes = 2 * page}}) {
        Rig rig(mib, settings);
        rig.key(at(0), page);
        rig.key(at(1), page);
        rig.key(at(0), page);
        rig.key(at(2), page);
        EXPECT_EQ(rig.key(at(0), page), 1);
        EXPECT_FALSE(rig.registrar.live.contains(2));
    }
}

TEST(Cache, ForgetsTheOldestRememberedBuffer) {
    Rig rig(mib, {.cache_entries = 2});
    for (const std::size_t number : {0, 1, 2, 0}) {
        EXPECT_EQ(rig.memory.sight(at(number), page, reading).kind, Sighting::Kind::fresh);
    }
    EXPECT_EQ(rig.memory.sight(at(2), page, reading).kind, Sighting::Kind::seen);
}

TEST(Cache, KeepsAStaleRegistrationOnlyForItsUsers) {
    Rig rig;
    Pin in_flight = rig.memory.cached(at(0), 4 * page, reading);
    rig.watch->report(at(3), page);
    EXPECT_EQ(rig.key(at(0), page), 2);
    EXPECT_TRUE(rig.registrar.live.contains(1));
    in_flight.reset();
    EXPECT_FALSE(rig.registrar.live.contains(1));
}

TEST(Cache, DropsEverythingWhenNewsOverflows) {
    Rig rig;
    rig.key(at(0), page);
    for (std::size_t i = 0; i <= ChangeQueue::capacity; ++i) {
        rig.watch->report(at(100), page);
    }
    rig.memory.collect();
    EXPECT_EQ(rig.counters.cache_entries, 0);
}

TEST(Cache, HoldsNothingWithoutAWatch) {
    Rig rig(mib, {}, nullptr);
    EXPECT_EQ(rig.key(at(0), page), 0);
    EXPECT_EQ(rig.key(at(0), page), 0);
}

TEST(ChangeQueue, LosesNothingAmongThreads) {
    constexpr std::size_t writers = 4;
    constexpr std::size_t each = ChangeQueue::capacity / writers;
    ChangeQueue queue;
    for (int round = 0; round < 20; ++round) {
        std::vector<std::jthread> threads;
        threads.reserve(writers);
        for (std::size_t writer = 0; writer < writers; ++writer) {
            threads.emplace_back([&queue, writer] {
                for (std::size_t i = writer * each; i < (writer + 1) * each; ++i) {
                    queue.push({{i, i + 1}});
                }
            });
        }
        for (std::set<std::uintptr_t> seen; seen.size() < ChangeQueue::capacity; std::this_thread::yield()) {
            while (const auto change = queue.pop()) {
                ASSERT_EQ(change->range.size(), 1);
                ASSERT_TRUE(seen.insert(change->range.begin).second);
            }
        }
        EXPECT_TRUE(queue.empty());
    }
}

TEST(UserMemory, ServesPinsWithoutRegistering) {
    Rig rig(8 * mib, {}, nullptr);
    auto* const block = static_cast<std::byte*>(rig.memory.user_heap().allocate(3 * page, 2 * mib));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % (2 * mib), 0);
    std::memset(block, 1, 3 * page);
    EXPECT_EQ(rig.key(block + 1, 2 * page, Access::all), 1);
    EXPECT_EQ(rig.key(block + 1, 3 * page), 0);
    Pin window = rig.memory.pin(block, 3 * page, Access::all);
    rig.memory.user_heap().free(block);
    EXPECT_EQ(rig.key(block, page), 0);
    EXPECT_EQ(rig.counters.pinned_bytes, 3 * page);
    window.reset();
    EXPECT_EQ(rig.counters.registrations, 1);
    EXPECT_EQ(rig.counters.pinned_bytes, 0);
}

TEST(UserMemory, NamesTheAmountNeeded) {
    Rig rig(8 * mib);
    EXPECT_THAT([&] { rig.memory.user_heap().allocate(8 * mib, 8); },
                ThrowsMessage<Error>(HasSubstr("at least 9m")));
    EXPECT_THROW(rig.memory.user_heap().allocate(SIZE_MAX, 8), Error);
}

TEST(FreeList, GrowsByChunksUpToItsMaximum) {
    Rig rig;
    FreeList list(rig.memory, rig.counters, {"send", page - 70, 2, 7, 3});
    EXPECT_EQ(rig.counters.pinned_bytes, FreeList::minimum_bytes({"send", page - 70, 2}));
    std::map<std::byte*, Fragment*> out;
    while (Fragment* const item = list.acquire()) {
        const AddressRange bytes = AddressRange::of(item->data, list.item_size());
        EXPECT_EQ(bytes.begin % 64, 0);
        EXPECT_TRUE(AddressRange::of(item->registration->base, item->registration->length).contains(bytes));
        std::memset(item->data, static_cast<int>(out.size()), list.item_size());
        out[item->data] = item;
    }
    EXPECT_EQ(out.size(), 7);
    EXPECT_EQ(rig.counters.registrations, 3);
    EXPECT_EQ(rig.counters.list_chunks_granted, 2);
    for (const auto& [data, item] : out) {
        EXPECT_EQ(data[0], data[list.item_size() - 1]);
        list.release(item);
    }
    EXPECT_EQ(rig.counters.fragments_out, 0);
    EXPECT_EQ(rig.counters.fragments_peak, 7);
}

void acquire_in_vain(FreeList& list) {
    for (std::size_t i = 0; i < FreeList::patience; ++i) {
        ASSERT_EQ(list.acquire(), nullptr);
    }
}

TEST(FreeList, TellsEmptyForNowFromHopeless) {
    Rig rig(page);
    FreeList lucky(rig.memory, rig.counters, {"lucky", page, 0, 8, 4});
    Fragment* const only_item = lucky.acquire();
    ASSERT_NE(only_item, nullptr);
    acquire_in_vain(lucky);
    lucky.release(only_item);
    EXPECT_EQ(lucky.acquire(), only_item);

    FreeList starved(rig.memory, rig.counters, {"starved", page, 0, 8, 4});
    EXPECT_EQ(starved.acquire(), nullptr);
    EXPECT_THAT([&] { acquire_in_vain(starved); }, ThrowsMessage<Error>(HasSubstr("'starved'")));
    EXPECT_THAT([&] { FreeList(rig.memory, rig.counters, {"late", page, 1, 8, 4}); },
                ThrowsMessage<Error>(HasSubstr("the limit is")));
}

#if defined(__SANITIZE_ADDRESS__)
TEST(FreeListDeathTest, PoisonsReturnedItems) {
    Rig rig;
    FreeList list(rig.memory, rig.counters, {"send", 100, 1, 1});
    Fragment* const item = list.acquire();
    list.release(item);
    EXPECT_DEATH(item->data[99] = std::byte{1}, "use-after-poison");
}
#endif

} // namespace
} // namespace ibring
