// The choice of how to pin, and the table of offers, each alone.
#include "protocol/rma/offers.hpp"
#include "unit/protocol/bench.hpp"

#include <gtest/gtest.h>

namespace ibring {
namespace {

auto* const somewhere = reinterpret_cast<std::byte*>(0x10000000);

TEST(Pinnings, AFasterWireLowersTheCrossing) {
    Settings settings;
    settings.burst_limit = 64 * mib;
    Bench bench(settings);
    Pinning pinning(bench.context);
    pinning.note_speed(25'000);
    EXPECT_TRUE(pinning.prefers_copy(256 * kib));
    EXPECT_FALSE(pinning.prefers_copy(settings.burst_limit + 1));
    const LinearCost cheap{1000, 0.001};
    EXPECT_TRUE(copying_is_quicker(256 * kib, 25'000, cheap));
    EXPECT_FALSE(copying_is_quicker(256 * kib, 400'000, cheap));
    EXPECT_TRUE(copying_is_quicker(8 * kib, 400'000, cheap));
}

TEST(Pinnings, SourcesAndSinksEachHaveTheirOwnShare) {
    Bench bench;
    Pinning pinning(bench.context);
    const std::size_t quarter = bench.rig.memory.limit() / 4;
    std::vector<Pinning::Chunk> chunks;
    while (auto chunk = pinning.pin_chunk(Pinning::Role::local, somewhere, quarter, Access::local_write)) {
        chunks.push_back(std::move(chunk));
    }
    EXPECT_EQ(chunks.size(), 2);
    EXPECT_TRUE(pinning.pin_chunk(Pinning::Role::offered, somewhere, quarter, Access::remote_read));
    chunks.pop_back();
    EXPECT_TRUE(pinning.pin_chunk(Pinning::Role::local, somewhere, quarter, Access::local_write));
}

TEST(OfferTables, PermitOnlyTheOfferedBytesUseAndPeer) {
    Bench bench;
    Pinning pinning(bench.context);
    Offers offers(bench.context, pinning);
    Region& region = offers.offer(somewhere, 4 * mib, RegionUse::source, &bench.peer);
    const Handle handle = region.handle;
    EXPECT_EQ(handle.pinned_length, first_chunk_size);
    EXPECT_EQ(offers.permit(bench.peer, handle.offer, handle.base + 1, 4 * mib - 1, RegionUse::source),
              &region);
    EXPECT_FALSE(offers.permit(bench.peer, handle.offer, handle.base + 1, 4 * mib, RegionUse::source));
    EXPECT_FALSE(offers.permit(bench.peer, handle.offer, handle.base, 1, RegionUse::put_target));
    EXPECT_FALSE(offers.permit(Peer{2}, handle.offer, handle.base, 1, RegionUse::source));
    offers.withdraw(region);
    EXPECT_FALSE(offers.permit(bench.peer, handle.offer, handle.base, 1, RegionUse::source));
    EXPECT_EQ(bench.rig.counters.pinned_bytes, 0);
}

TEST(OfferTables, WarnOfAnUnpinnedWindowOnlyWhenAPeerUsesIt) {
    Bench bench;
    std::vector<std::string> warnings;
    bench.log.warn = [&](const Error& error) { warnings.push_back(error.cause()); };
    Pinning pinning(bench.context);
    Offers offers(bench.context, pinning);
    const Handle handle =
        offers.offer(somewhere, 2 * bench.rig.memory.limit(), RegionUse::window, nullptr).handle;
    ASSERT_EQ(handle.pinned_length, 0);
    EXPECT_TRUE(warnings.empty());
    for (int use = 0; use < 2; ++use) {
        EXPECT_TRUE(offers.permit(bench.peer, handle.offer, handle.base, 8, RegionUse::window));
    }
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_NE(warnings[0].find("more cannot be pinned"), std::string::npos);
}

} // namespace
} // namespace ibring
