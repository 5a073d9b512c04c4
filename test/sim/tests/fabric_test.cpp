// The simulator itself: it misbehaves as promised, and its checks can fail.
#include "sim/cluster/pages.hpp"
#include "sim/fabric/fabric.hpp"
#include "sim/workload/scenario.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace ibring::sim {
namespace {

constexpr std::uint32_t buffer_length = 1024;

struct End {
    End(Network& network, PeerId id, const Settings& settings)
        : node(network.add_node(id, {Port{}})), fabric(node, settings),
          memory(buffer_length, static_cast<std::byte>(id + 1)) {
        grant(Access::all);
    }
    ~End() {
        fabric.close(link().id);
        node.registry.deregister(registration);
    }

    void grant(Access access) {
        if (registration.length > 0) {
            node.registry.deregister(registration);
        }
        node.registry.register_memory(memory.data(), buffer_length, access, all_rails, registration);
    }
    QueuePair& link() { return fabric.link(1); }
    Buffer buffer() { return {memory.data(), buffer_length, &registration}; }

    Node& node;
    SimFabric fabric;
    Pages memory;
    Registration registration;
};

struct Pair {
    explicit Pair(const Device& device, std::uint64_t seed = 0, const Settings& settings = {})
        : network({device, {}, {.jitter = 1us, .hiccup = 10us, .fragments = true}}, seed),
          a(network, 0, settings), b(network, 1, settings) {
        a.fabric.connect(1, {}, {0, 0, 100'000});
        settle();
    }

    void settle() { network.clock.run_for(10ms); }
    SimFabric::Target target() { return *a.fabric.import_key(a.link(), b.registration.remote_key); }
    void write(std::uint64_t offset = 0) {
        a.fabric.write(a.link(), a.buffer(), address_of(b.memory.data()) + offset, target(), {1, true});
    }
    void read() { a.fabric.read(a.link(), a.buffer(), address_of(b.memory.data()), target(), {2, true}); }
    [[nodiscard]] bool landed(std::size_t index) const { return b.memory.data()[index] == std::byte{1}; }

    /// Whether `holds` is true at any moment from now on.
    bool ever(const std::function<bool()>& holds) {
        for (const Time limit = network.clock.now() + 10ms; !holds();) {
            if (!network.clock.step(limit)) {
                return false;
            }
        }
        return true;
    }

    Network network;
    End a;
    End b;
};

bool in_some_seed(const Device& device, const std::function<bool(Pair&)>& happens) {
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
        if (Pair pair(device, seed); happens(pair)) {
            return true;
        }
    }
    return false;
}

TEST(Simulator, TheLastByteCanLandFirstUnlessOrderIsPromised) {
    const auto last_before_first = [](Pair& pair) {
        pair.write();
        return pair.ever([&] { return pair.landed(buffer_length - 1) && !pair.landed(0); });
    };
    EXPECT_TRUE(in_some_seed(roce, last_before_first));
    EXPECT_FALSE(in_some_seed(infiniband, last_before_first));
}

TEST(Simulator, OnlyIwarpCompletesAWriteBeforeItLands) {
    const auto completes_early = [](Pair& pair) {
        pair.write();
        return pair.ever([&] { return !pair.a.node.rails[0].completions.empty() && !pair.landed(0); });
    };
    EXPECT_TRUE(in_some_seed(iwarp, completes_early));
    EXPECT_FALSE(in_some_seed(roce, completes_early));
}

TEST(Simulator, AWriteCanPassARead) {
    EXPECT_TRUE(in_some_seed(roce, [](Pair& pair) {
        pair.read();
        std::byte mark{9};
        pair.a.fabric.write(pair.a.link(), {&mark, 1}, address_of(pair.b.memory.data()), pair.target(),
                            {3, true});
        return pair.ever([&] { return pair.a.memory.data()[0] == mark; });
    }));
}

TEST(Simulator, OnIwarpAWriteCanCompleteBeforeAnEarlierRead) {
    const auto completes_first = [](Pair& pair) {
        pair.read();
        pair.write();
        pair.settle();
        return pair.a.node.rails[0].completions.front().completion.id == 1;
    };
    EXPECT_TRUE(in_some_seed(iwarp, completes_first));
    EXPECT_FALSE(in_some_seed(roce, completes_first));
}

TEST(Simulator, AWriteCanLandAfterItsSenderHasFailed) {
    EXPECT_TRUE(in_some_seed(roce, [](Pair& pair) {
        pair.write();
        pair.a.link().fail(WorkStatus::unreachable, "test");
        return pair.ever([&] { return pair.landed(0); });
    }));
}

TEST(Simulator, ASeedReplaysExactlyWhereverItsMemoryLies) {
    for (std::uint64_t seed = 1; seed <= 10; ++seed) {
        const Outcome first = Scenario(seed, false).run();
        const Pages displacement(seed * 5 * small_page, {});
        const Outcome second = Scenario(seed, false).run();
        EXPECT_EQ(first.duration, second.duration) << "seed " << seed;
        EXPECT_EQ(first.last_random, second.last_random) << "seed " << seed;
    }
}

void expect_violation(const Device& device, const char* message, const std::function<void(Pair&)>& misuse) {
    Settings settings;
    settings.send_depth = 16;
    settings.cq_size = 20;
    EXPECT_DEATH(
        {
            Pair pair(device, 0, settings);
            misuse(pair);
            pair.settle();
        },
        message);
}

TEST(SimulatorDeathTest, CatchesMisuseOfMemory) {
    expect_violation(roce, "outside the registration", [](Pair& pair) { pair.write(1); });
    expect_violation(roce, "key is not live", [](Pair& pair) {
        pair.write();
        pair.b.grant(Access::all);
    });
    expect_violation(roce, "under a live request", [](Pair& pair) {
        pair.write();
        pair.a.grant(Access::all);
    });
    expect_violation(roce, "pages that were replaced", [](Pair& pair) {
        pair.b.node.registry.replace_pages(pair.b.memory.data(), buffer_length);
        pair.read();
    });
    expect_violation(iwarp, "lacks the right", [](Pair& pair) {
        pair.a.grant(Access::local_write);
        pair.read();
    });
    expect_violation(roce, "over its budget", [](Pair& pair) {
        pair.a.node.registry.budget = small_page - 1;
        pair.a.grant(Access::all);
    });
}

TEST(SimulatorDeathTest, CatchesMisuseOfQueues) {
    expect_violation(roce, "send queue", [](Pair& pair) {
        for (int posted = 0; posted < 17; ++posted) {
            pair.write();
            pair.settle();
        }
    });
    expect_violation(roce, "completion queue", [](Pair& pair) {
        pair.a.fabric.post_shared_receives(0, std::vector<Receive>(21, {pair.a.buffer(), 1}));
    });
    expect_violation(iwarp, "no receive posted", [](Pair& pair) {
        pair.a.fabric.send(pair.a.link(), {}, {1, true});
        pair.a.fabric.send(pair.a.link(), {}, {2, true});
    });
    expect_violation(iwarp, "spoke first",
                     [](Pair& pair) { pair.b.fabric.send(pair.b.link(), {}, {1, true}); });
}

} // namespace
} // namespace ibring::sim
