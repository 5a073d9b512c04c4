// What the fabric does on every kind of device: on the model, and in the guest on rxe and siw.
#include "ends.hpp"

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <future>
#include <set>

namespace ibring::verbs {
namespace {

using Kind = Event::Kind;
using testing::HasSubstr;

constexpr Disabled everything_but_ud{.srq = true, .inline_data = true, .atomics = true, .in_order = true};

INSTANTIATE_TEST_SUITE_P(
    Verbs, OnEachBed,
    testing::Values(Bed{"model", nullptr, {.if_include = "model0"}},
                    Bed{"model_bare", nullptr, {.if_include = "model0", .disable = everything_but_ud}},
                    Bed{"ud", "rail0", {.if_include = "rxe0"}},
                    Bed{"rdmacm", "rail0", {.if_include = "rxe0", .disable = {.ud = true}}},
                    Bed{"iwarp", "rail2", {.if_include = "siw0"}}),
    testing::PrintToStringParamName());

TEST_P(OnEachBed, AStrangerThatMakesNoCallsAcceptsALink) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    EXPECT_EQ(linked.at_a.peer, 2U);
    EXPECT_EQ(linked.at_b.peer, 1U);
    EXPECT_EQ(linked.at_a.traits.name, linked.at_b.traits.name);
    EXPECT_TRUE(linked.at_a.traits.initiator);
    EXPECT_FALSE(linked.at_b.traits.initiator);
    linked.expect_working();
}

void expect_every_operation(Linked& linked) {
    auto& [a, b, at_a, at_b] = linked;
    Link& link = a.fabric.link(at_a.link);
    const auto target = a.target(at_a, b);
    linked.expect_working();

    for (const std::uint32_t length : {0U, 1U, at_a.traits.max_inline, at_a.traits.max_inline + 1, 5000U}) {
        std::memset(a.memory.data(), static_cast<int>(length % 100 + 1), 5000);
        Buffer source = a.buffer(0, length);
        source.registration = length <= at_a.traits.max_inline ? nullptr : source.registration;
        b.post_receive(at_b, b.buffer(8000, 6000), 5);
        a.fabric.write(link, source, b.address(16001), target, {3, false});
        a.fabric.send(link, source, {4, false});
        const Completion received = b.completion(5);
        EXPECT_EQ(received.status, WorkStatus::ok);
        EXPECT_EQ(received.length, length);
        EXPECT_EQ(received.link, at_b.link);
        EXPECT_EQ(std::memcmp(&b.memory[8000], a.memory.data(), length), 0);
        EXPECT_EQ(std::memcmp(&b.memory[16001], a.memory.data(), length), 0);
    }

    a.fabric.write(link, {}, 0, {}, {6, true});
    EXPECT_EQ(a.completion(6).status, WorkStatus::ok);
    linked.expect_working(); // On iWARP only this shows that the peer took the empty write.

    if (!at_a.traits.completes_remotely) {
        a.fabric.read(link, a.buffer(0, 0), 0, {}, {8, true});
        EXPECT_EQ(a.completion(8).status, WorkStatus::ok);
        linked.expect_working();
    }

    if (a.fabric.capabilities().atomics) {
        const auto old_value = [&](AtomicOperands operands) {
            a.fabric.atomic(link, a.buffer(8, 8), b.address(60000), target, operands, {7, true});
            EXPECT_EQ(a.completion(7).status, WorkStatus::ok);
            std::uint64_t value = 0;
            std::memcpy(&value, &a.memory[8], sizeof value);
            return value;
        };
        EXPECT_EQ(old_value({AtomicKind::fetch_add, 40}), 0U);
        EXPECT_EQ(old_value({AtomicKind::compare_swap, 9, 39}), 40U);
        EXPECT_EQ(old_value({AtomicKind::compare_swap, 9, 40}), 40U);
        EXPECT_EQ(old_value({AtomicKind::fetch_add, 0}), 9U);
    }
}

TEST_P(OnEachBed, EveryOperationMovesItsBytes) {
    Rank a(2, settings);
    Rank b(1, settings);
    a.connect(b);
    Linked linked(a, b);
    expect_every_operation(linked);
}

TEST_P(OnEachBed, AnArmedFabricWakesForAnEventOrACompletion) {
    Rank a(1, settings);
    Rank b(2, settings);
    const auto wakes = [&](int milliseconds) {
        pollfd watched{b.fabric.wake_descriptor(), POLLIN, 0};
        return poll(&watched, 1, milliseconds) == 1;
    };
    b.fabric.arm();
    EXPECT_FALSE(wakes(0));
    a.connect(b);
    EXPECT_TRUE(wakes(8000));
    b.fabric.arm();
    EXPECT_TRUE(wakes(0)) << "the event has not been taken";

    Linked linked(a, b);
    for (WorkId work = 5; work < 8; ++work) {
        while (b.fabric.next_event()) {
        }
        b.post_receive(linked.at_b, b.buffer(0, 100), work);
        b.fabric.arm();
        EXPECT_FALSE(wakes(0));
        a.fabric.send(a.fabric.link(linked.at_a.link), a.buffer(0, 10), {4, false});
        EXPECT_TRUE(wakes(8000));
        EXPECT_EQ(b.completion(work).length, 10U);
    }
}

TEST_P(OnEachBed, ARankLinksToItself) {
    Rank a(1, settings);
    a.connect(a);
    Linked linked(a, a);
    expect_every_operation(linked);
    a.fabric.close(linked.at_a.link);
}

TEST_P(OnEachBed, CrossingRequestsMakeOneLinkAndLeaveNothingOpen) {
    const auto descriptors = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    Rank a(1, settings);
    Rank b(2, settings);
    const auto before = descriptors();
    for (int round = 0; round < 20; ++round) {
        // In the first round the higher rank is the initiator, as it is whenever its request comes well
        // ahead.
        if (round % 2 == 1) {
            a.connect(b);
        }
        b.connect(a);
        if (round % 2 == 0 && round != 0) {
            a.connect(b);
        }
        Linked linked(a, b);
        ASSERT_EQ(linked.at_a.traits.name, linked.at_b.traits.name);
        linked.expect_working();
        a.fabric.close(linked.at_a.link);
        b.fabric.close(linked.at_b.link);
    }
    EXPECT_EQ(descriptors(), before);
}

TEST_P(OnEachBed, ANewerRequestReplacesTheLink) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    const Linked old(a, b);
    b.fabric.close(old.at_b.link);
    b.connect(a);
    await("the old link's end or the new link", [&] { return a.fabric.has_events(); });
    Linked fresh(b, a);
    a.fabric.close(old.at_a.link);
    EXPECT_NE(fresh.at_a.traits.name, old.at_a.traits.name);
    fresh.expect_working();
}

TEST_P(OnEachBed, TheEndsAgreeOnTheSmallerLimits) {
    Rank a(1, settings);
    settings.mtu = 512;
    settings.max_inline = 32;
    settings.max_transfer = 32 * kib;
    settings.read_depth = 1;
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    for (const Event& end : {linked.at_a, linked.at_b}) {
        EXPECT_EQ(end.traits.max_inline, settings.disable.inline_data ? 0U : 32U);
        EXPECT_EQ(end.traits.max_transfer, 32 * kib);
    }
    linked.expect_working();
}

TEST_P(OnEachBed, AWrongKeyFailsTheRead) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    const Linked linked(a, b);
    a.fabric.read(a.fabric.link(linked.at_a.link), a.buffer(0, 64), b.address(0), {0x123456}, {9, true});
    // siw only ends the connection, and does not pass on why.
    EXPECT_EQ(a.completion(9).status,
              linked.at_a.traits.completes_remotely ? WorkStatus::rejected : WorkStatus::flushed);
}

TEST_P(OnEachBed, ClosingKeepsTheMessagesThatHadArrived) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    b.post_receive(linked.at_b, b.buffer(40000, 100), 5);
    a.fabric.send(a.fabric.link(linked.at_a.link), a.buffer(0, 10), {4, false});
    linked.expect_working();
    b.fabric.close(linked.at_b.link);
    const Completion kept = b.completion(5);
    EXPECT_EQ(kept.link, linked.at_b.link);
    EXPECT_EQ(kept.length, 10U);
}

TEST_P(OnEachBed, APortThatComesBackConnectsAgain) {
    Rank a(1, settings);
    Rank b(2, settings);

    for (int round = 0; round < 2; ++round) {
        a.connect(b);
        Linked linked(a, b);
        linked.expect_working();
        set_port(false);
        for (auto [rank, link] : {std::pair(&a, linked.at_a.link), std::pair(&b, linked.at_b.link)}) {
            EXPECT_NE(rank->event(Kind::rail_down).cause, "");
            rank->fabric.close(link);
        }
        a.connect(b);
        EXPECT_FALSE(a.event(Kind::connect_failed).final);
        set_port(true);
        a.event(Kind::rail_up);
        b.event(Kind::rail_up);
    }
}

TEST_P(OnEachBed, AnIdleFabricNeverWakes) {
    if (GetParam().interface == nullptr) {
        GTEST_SKIP() << "the model has a thread of its own";
    }
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked(a, b).expect_working();
    const auto switches = [] {
        rusage all{};
        rusage own{};
        std::this_thread::sleep_for(300ms);
        getrusage(RUSAGE_SELF, &all);
        getrusage(RUSAGE_THREAD, &own);
        return all.ru_nvcsw - own.ru_nvcsw;
    };
    const auto before = switches();
    EXPECT_EQ(switches(), before);
}

TEST_P(OnEachBed, LinksAtTheBoundAreRefusedUntilOneIsClosed) {
    Rank caller(4, settings);
    settings.max_links = 2;
    Rank hub(1, settings);
    Rank b(2, settings);
    Rank c(3, settings);
    hub.connect(b);
    const Linked first(hub, b);
    hub.connect(c);
    const Linked second(hub, c);

    caller.connect(hub);
    const Event refusal = caller.event(Kind::connect_failed);
    EXPECT_THAT(refusal.cause, HasSubstr("must close another link"));
    EXPECT_TRUE(refusal.peer_answers && !refusal.final);
    hub.event(Kind::link_wanted);

    hub.fabric.close(first.at_a.link);
    hub.connect(caller);
    Linked(hub, caller).expect_working();
}

// On siw, short reads broke the link when their target was posting, and a full read queue stopped the
// answers.
TEST_P(OnEachBed, ManyReadsOfEveryShortLengthCrossEachOther) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    const Linked linked(a, b);
    const auto read_from = [](Rank& reader, const Event& link, Rank& owner) {
        const std::uint32_t count = link.traits.send_depth - 1; // The greeting may hold a place.
        const auto length = [](std::size_t i) {
            return static_cast<std::uint32_t>(i % 4 == 3 ? 200 : i % 37 + 1);
        };
        for (std::size_t round = 0; round < 20; ++round) {
            std::fill_n(&reader.memory[30000], count * 256, std::byte{});
            for (std::size_t i = 0; i < count; ++i) {
                reader.fabric.read(reader.fabric.link(link.link), reader.buffer(30000 + i * 256, length(i)),
                                   owner.address(i + round), reader.target(link, owner), {100 + i, true});
            }
            for (std::size_t i = 0; i < count; ++i) {
                ASSERT_EQ(reader.completion(100 + i).status, WorkStatus::ok);
                const std::byte* sink = &reader.memory[30000 + i * 256];
                ASSERT_EQ(std::memcmp(sink, &owner.memory[i + round], length(i)), 0);
                ASSERT_EQ(sink[length(i)], std::byte{});
            }
        }
    };
    for (std::size_t i = 0; i < 1000; ++i) {
        a.memory[i] = static_cast<std::byte>(i % 251 + 1);
        b.memory[i] = static_cast<std::byte>(i % 241 + 2);
    }
    auto other = std::async(std::launch::async, [&] { read_from(b, linked.at_b, a); });
    read_from(a, linked.at_a, b);
    other.get();
}

// On siw, a read of no bytes broke the link if its target was sending.
TEST_P(OnEachBed, AProbeIsAnsweredWhileItsTargetSends) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    Link& prober = a.fabric.link(linked.at_a.link);
    const auto target = b.target(linked.at_b, a);
    std::atomic<bool> probing = true;
    auto sender = std::async(std::launch::async, [&] {
        while (probing) {
            b.fabric.write(b.fabric.link(linked.at_b.link), b.buffer(0, 20000), a.address(0), target,
                           {5, true});
            ASSERT_EQ(b.completion(5).status, WorkStatus::ok);
        }
    });
    WorkStatus status = WorkStatus::ok;
    for (int probes = 0; probes < 300 && status == WorkStatus::ok; ++probes) {
        linked.at_a.traits.completes_remotely ? a.fabric.write(prober, {}, 0, {}, {6, true})
                                              : a.fabric.read(prober, a.buffer(0, 0), 0, {}, {6, true});
        status = a.completion(6).status;
    }
    probing = false;
    sender.get();
    ASSERT_EQ(status, WorkStatus::ok);
    linked.expect_working();
}

/// Not a test: the other process of the next one. It writes its address, stops, and then accepts one link.
TEST_P(OnEachBed, DISABLED_StoppedPeer) {
    Rank self(2, settings);
    const auto address = self.fabric.address();
    ASSERT_GT(write(STDIN_FILENO, address.data(), address.size()), 0);
    raise(SIGSTOP);
    pause();
}

TEST_P(OnEachBed, AStoppedPeerIsSlowAndNotLost) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    const OwnedDescriptor ours(ends[0]);
    const std::string filter = std::string("--gtest_filter=*DISABLED_StoppedPeer/") + GetParam().name;
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDIN_FILENO);
        execl(program.c_str(), program.c_str(), filter.c_str(), "--gtest_also_run_disabled_tests",
              "--gtest_brief=1", nullptr);
        _exit(1);
    }
    close(ends[1]);
    const std::shared_ptr<void> reaper(nullptr, [=](void*) {
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
    });
    std::vector<std::byte> address(1024);
    const ssize_t length = read(ours.get(), address.data(), address.size());
    ASSERT_GT(length, 0);
    address.resize(static_cast<std::size_t>(length));
    ASSERT_EQ(waitpid(child, nullptr, WUNTRACED), child);

    Rank a(1, settings);
    a.fabric.connect(2, address, {});
    const Event failure = a.event(Kind::connect_failed);
    EXPECT_THAT(failure.cause, HasSubstr("is stopped"));
    EXPECT_TRUE(failure.peer_answers && !failure.final);

    kill(child, SIGCONT);
    a.fabric.connect(2, address, {});
    EXPECT_EQ(a.event(Kind::connected).peer, 2U);
}

TEST_P(OnEachBed, DatagramsOfEveryKindArriveOrThereAreNone) {
    Rank a(1, settings);
    Rank b(2, settings);
    const DatagramTraits traits = a.fabric.capabilities().datagrams;
    if (decode_address(a.fabric.address())->connector == ConnectorChoice::rdmacm) {
        EXPECT_EQ(traits.size, 0U);
        return;
    }
    ASSERT_EQ(traits.size, 1024U);
    for (const std::uint32_t length : {0U, 1U, traits.max_inline, traits.max_inline + 1, traits.size}) {
        std::memset(a.memory.data(), static_cast<int>(length % 100 + 1), traits.size);
        Buffer source = a.buffer(0, length);
        source.registration = length <= traits.max_inline ? nullptr : source.registration;
        b.post_datagram_receive(8000, 6);
        ASSERT_TRUE(a.send_datagram(b, source, {5, true}));
        EXPECT_EQ(a.completion(5).link, 0U);
        const Completion received = b.completion(6);
        EXPECT_EQ(received.status, WorkStatus::ok);
        EXPECT_EQ(received.link, 0U);
        EXPECT_EQ(received.length, datagram_prefix + length);
        EXPECT_EQ(std::memcmp(&b.memory[8000 + datagram_prefix], a.memory.data(), length), 0);
    }
    EXPECT_FALSE(a.send_datagram(b, a.buffer(0, traits.size + 1), {5, true}));
}

TEST_P(OnEachBed, DatagramsGoOnAfterAnError) {
    Rank a(1, settings);
    Rank b(2, settings);
    if (a.fabric.capabilities().datagrams.size == 0) {
        GTEST_SKIP() << "no datagrams here";
    }
    a.post_datagram_receive(8000, 20);
    a.post_datagram_receive(10000, 22);
    const Registration wrong_key{.local_keys = {0x7654321}};
    ASSERT_TRUE(a.send_datagram(b, {a.memory.data(), 1000, &wrong_key}, {5, false}));
    std::set<WorkId> failed;
    await("all three requests", [&] {
        if (const auto done = a.poll(); done && done->status != WorkStatus::ok) {
            failed.insert(done->id);
        }
        return failed.size() == 3;
    });
    EXPECT_EQ(failed, (std::set<WorkId>{5, 20, 22}));

    a.post_datagram_receive(8000, 24);
    b.post_datagram_receive(8000, 26);
    await("the revival", [&] { return !a.poll() && a.send_datagram(b, a.buffer(0, 10), {7, false}); });
    EXPECT_EQ(b.completion(26).status, WorkStatus::ok);
    ASSERT_TRUE(b.send_datagram(a, b.buffer(0, 10), {7, false}));
    EXPECT_EQ(a.completion(24).status, WorkStatus::ok);
}

} // namespace
} // namespace ibring::verbs
