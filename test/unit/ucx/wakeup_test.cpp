// An end that sleeps on its descriptor, and polls only when woken, must miss nothing.
#include "ends.hpp"

#include <poll.h>

#include <algorithm>

namespace ibring::ucx {
namespace {

bool readable(const End& end, int milliseconds = 0) {
    pollfd wanted{end.fabric.wake_descriptor(), POLLIN};
    return ::poll(&wanted, 1, milliseconds) == 1;
}

/// As the progress thread does, and on a thread other than the one that made the fabric.
void serve_if_woken(End& end) {
    if (readable(end)) {
        std::jthread([&] {
            end.poll();
            end.fabric.arm();
            end.poll();
        }).join();
    }
}

class UcxWakeup : public testing::TestWithParam<const char*> {
protected:
    void SetUp() override {
        ::setenv("UCX_TLS", GetParam(), 1);
        ::setenv("UCX_NET_DEVICES", "lo", 1);
        ::setenv("UCX_KEEPALIVE_INTERVAL", "1000s", 1); // Its timer would hide a lost wake-up.
        a = std::make_unique<End>(1);
        b = std::make_unique<End>(2);
        a->fabric.arm();
        b->fabric.arm();
        a->fabric.connect(b->id, b->fabric.address(), {});
        ASSERT_TRUE(asleep_until([&] { return !a->events.empty() && !b->events.empty(); }));
        ASSERT_TRUE(falls_quiet());
    }

    bool asleep_until(auto done) {
        return poll_until({}, [&] {
            serve_if_woken(*a);
            serve_if_woken(*b);
            return done();
        });
    }
    bool falls_quiet() {
        return asleep_until([&] { return !readable(*a, 20) && !readable(*b, 20); });
    }

    std::unique_ptr<End> a, b;
};

TEST_P(UcxWakeup, WakesForSendsAndTheirCompletions) {
    constexpr std::size_t count = 300; // More than UCX's shared-memory queue holds.
    auto sent = pattern(8000, 1);
    std::vector<std::vector<std::byte>> received(count, std::vector<std::byte>(sent.size()));
    for (WorkId id = 0; id < count; ++id) {
        b->fabric.post_shared_receives(0, std::array{Receive{buffer_of(received[id]), id}});
        a->fabric.send(a->link(), buffer_of(sent), {id, true});
    }
    ASSERT_TRUE(
        asleep_until([&] { return a->completions.size() == count && b->completions.size() == count; }));
    EXPECT_EQ(std::ranges::count(received, sent), count);
    EXPECT_TRUE(falls_quiet());
}

TEST_P(UcxWakeup, WakesToServeAPeersReadAndWrite) {
    auto remote = pattern(4 * mib, 1);
    const Registration& memory = b->offer(remote);
    std::vector<std::byte> local(remote.size());
    a->fabric.read(a->link(), buffer_of(local), address_of(memory), a->import(memory), {1, true});
    ASSERT_TRUE(asleep_until([&] { return a->completions.size() == 1; }));
    EXPECT_TRUE(local == remote);

    local = pattern(remote.size(), 2);
    a->fabric.write(a->link(), buffer_of(local), address_of(memory), a->import(memory), {2, true});
    ASSERT_TRUE(asleep_until([&] { return a->completions.size() == 2; }));
    EXPECT_TRUE(local == remote);

    auto few = pattern(100, 3);
    a->fabric.write(a->link(), buffer_of(few), address_of(memory), a->import(memory), {3, true});
    ASSERT_TRUE(asleep_until([&] { return a->completions.size() == 3; }));
    EXPECT_TRUE(std::ranges::equal(few, std::span(remote).first(few.size())));
    EXPECT_TRUE(falls_quiet());
}

TEST_P(UcxWakeup, WakesWhenAWaitingMessageGetsItsBuffer) {
    auto sent = pattern(100, 1);
    a->fabric.send(a->link(), buffer_of(sent), {1, true});
    ASSERT_TRUE(asleep_until([&] { return a->completions.size() == 1; }));
    ASSERT_TRUE(falls_quiet());

    std::vector<std::byte> received(sent.size());
    b->fabric.post_shared_receives(0, std::array{Receive{buffer_of(received), 1}});
    EXPECT_TRUE(readable(*b));
    b->fabric.arm();
    EXPECT_TRUE(readable(*b)) << "the completion has not been collected";
}

INSTANTIATE_TEST_SUITE_P(, UcxWakeup, testing::Values("sm", "posix", "tcp"),
                         [](const auto& run) { return run.param; });

} // namespace
} // namespace ibring::ucx
