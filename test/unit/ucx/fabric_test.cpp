#include "ends.hpp"
#include "forbid_call.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace ibring::ucx {
namespace {

void use_transports(const char* names) {
    ::setenv("UCX_TLS", names, 1);
    ::setenv("UCX_NET_DEVICES", "lo", 1);
    ::setenv("UCX_KEEPALIVE_INTERVAL", "50ms", 1);
}

void say(int socket, Bytes message) {
    EXPECT_EQ(::write(socket, message.data(), message.size()), message.size());
}

std::vector<std::byte> hear(int socket) {
    std::vector<std::byte> message(4096);
    message.resize(std::max<ssize_t>(::read(socket, message.data(), message.size()), 0));
    return message;
}

struct Path {
    const char* name;
    const char* transports;
    bool maps;
    bool single_copy;
};

void PrintTo(const Path& path, std::ostream* out) {
    *out << path.name;
}

class UcxPath : public testing::TestWithParam<Path> {
protected:
    void SetUp() override {
        testing::internal::CaptureStdout();
        use_transports(GetParam().transports);
        a = std::make_unique<End>(1);
        b = std::make_unique<End>(2);
    }
    void TearDown() override {
        a.reset();
        b.reset();
        const std::string printed = testing::internal::GetCapturedStdout();
        EXPECT_TRUE(printed.empty() || (may_complain && !HasFailure())) << printed;
    }

    bool both_until(auto done) { return poll_until({a.get(), b.get()}, done); }
    bool completed(std::size_t count) {
        return both_until([&] { return a->completions.size() >= count; });
    }
    void connect() {
        a->fabric.connect(b->id, b->fabric.address(), {});
        ASSERT_TRUE(both_until([&] { return !a->events.empty() && !b->events.empty(); }));
        ASSERT_EQ(a->events[0].kind, Event::Kind::connected) << a->events[0].cause;
        ASSERT_EQ(b->events[0].kind, Event::Kind::connected) << b->events[0].cause;
    }
    void expect_copy_both_ways(bool without_owner) {
        auto remote = pattern(mib + 3, 1);
        const Registration& memory = b->offer(remote);
        std::vector<std::byte> local(remote.size());
        a->fabric.read(a->link(), buffer_of(local), address_of(memory), a->import(memory), {1, true});
        a->poll();
        EXPECT_EQ(a->completions.size(), without_owner ? 1 : 0);
        ASSERT_TRUE(completed(1));
        EXPECT_TRUE(local == remote);

        local = pattern(remote.size(), 2);
        a->fabric.write(a->link(), buffer_of(local), address_of(memory), a->import(memory), {2, true});
        ASSERT_TRUE(completed(2));
        EXPECT_EQ(a->completions[1].status, WorkStatus::ok);
        EXPECT_TRUE(local == remote);
    }
    enum class Child : std::uint8_t { stays_silent, answers, connects_too };
    void connect_to_a_child_and_kill_it(Child behaviour) {
        a.reset(); // A child must not inherit UCX's thread.
        b.reset();
        std::array<int, 2> sockets{};
        ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()), 0);
        const pid_t child = ::fork();
        const int line = sockets[child == 0 ? 1 : 0];
        ::close(sockets[child == 0 ? 0 : 1]);
        if (child == 0) {
            // UCX 1.18 tries cma by reading a peer's stack over its own iovec. A forked child has that
            // address too, and AddressSanitizer then checks the rubbish.
            use_transports(GetParam().single_copy ? "mm" : GetParam().transports);
            End doomed(2);
            if (behaviour == Child::connects_too) {
                doomed.fabric.connect(1, hear(line), {});
                doomed.poll();
            }
            say(line, doomed.fabric.address());
            poll_until({&doomed}, [&] { return behaviour != Child::answers; });
            ::_exit(static_cast<int>(::sleep(20)));
        }
        a = std::make_unique<End>(1);
        say(line, a->fabric.address());
        a->fabric.connect(2, hear(line), {});
        ::close(line);
        EXPECT_TRUE(poll_until({a.get()}, [&] { return behaviour != Child::answers || !a->events.empty(); }));
        ::kill(child, SIGKILL);
        ::waitpid(child, nullptr, 0);
    }
    bool learns_of_failure() {
        return poll_until(
            {a.get()}, [&] { return !a->events.empty() && a->events.back().kind != Event::Kind::connected; });
    }

    std::unique_ptr<End> a, b;
    bool may_complain = false;
};

TEST_P(UcxPath, CrossingConnectsGiveOneLink) {
    b->fabric.connect(a->id, a->fabric.address(), {});
    connect();
    a->fabric.connect(b->id, b->fabric.address(), {});
    a->fabric.write(a->link(), {}, 0, {}, {1, true});
    ASSERT_TRUE(completed(1));
    ASSERT_EQ(a->events.size(), 1);
    ASSERT_EQ(b->events.size(), 1);
    EXPECT_EQ(b->events[0].peer, a->id);
    EXPECT_EQ(a->events[0].traits.name, b->events[0].traits.name);
}

TEST_P(UcxPath, MessagesWaitForBuffersAndKeepTheirOrder) {
    connect();
    constexpr std::array sizes{0UL, 20000UL, 1UL, 8320UL, 200UL};
    constexpr std::size_t count = 120; // More than UCX's shared-memory queue holds.
    std::vector<std::vector<std::byte>> sent;
    for (std::size_t i = 0; i < count; ++i) {
        auto& bytes = sent.emplace_back(pattern(sizes[i % sizes.size()], i));
        a->fabric.send(a->link(), buffer_of(bytes), {i, i % 3 == 2});
        if (bytes.size() <= a->events[0].traits.max_inline) {
            std::ranges::fill(bytes, std::byte{});
        }
    }
    ASSERT_TRUE(completed(count / 3));
    for (std::size_t i = 0; i < count / 3; ++i) {
        EXPECT_EQ(a->completions[i].id, 3 * i + 2);
    }
    EXPECT_TRUE(b->completions.empty());

    for (std::size_t i = 0; i < count; ++i) {
        std::vector<std::byte> space(20000);
        b->fabric.post_shared_receives(0, std::array{Receive{buffer_of(space), i}});
        ASSERT_TRUE(both_until([&] { return b->completions.size() > i; }));
        space.resize(b->completions[i].length);
        EXPECT_TRUE(space == pattern(sizes[i % sizes.size()], i)) << "message " << i;
    }
}

TEST_P(UcxPath, ReadsAndWritesUserMemory) {
    connect();
    expect_copy_both_ways(GetParam().single_copy);
}

TEST_P(UcxPath, CopiesToAnAddressJustBeyondTheSourcesInItsPage) {
    connect();
    constexpr std::size_t length = 600 * kib + 5;
    const auto bytes = pattern(length, 4);
    std::vector<std::byte> space(3 * mib);
    std::ranges::copy(bytes, space.begin());
    auto expected = space;
    const auto middle = std::span(space).subspan(mib + 16, length);
    const Registration& memory = b->offer(space);
    const Target target = a->import(memory);
    a->fabric.read(a->link(), buffer_of(middle), address_of(memory), target, {1, true});
    ASSERT_TRUE(completed(1));
    a->fabric.write(a->link(), buffer_of(middle), address_of(memory) + 2 * mib + 32, target, {2, true});
    ASSERT_TRUE(completed(2));
    std::ranges::copy(bytes, expected.begin() + mib + 16);
    std::ranges::copy(bytes, expected.begin() + 2 * mib + 32);
    EXPECT_TRUE(space == expected);
}

TEST_P(UcxPath, WorksWhereCrossMemoryAttachIsForbidden) {
    for (const unsigned call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
        a = std::make_unique<End>(1);
        b = std::make_unique<End>(2);
        std::jthread([&] {
            ASSERT_TRUE(forbid_call(call));
            connect();
            expect_copy_both_ways(false);
        }).join();
    }
}

TEST_P(UcxPath, ReadsReadOnlyMemory) {
    connect();
    const auto bytes = pattern(64 * kib, 5);
    auto* pages = static_cast<std::byte*>(
        ::mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::ranges::copy(bytes, pages);
    ASSERT_EQ(::mprotect(pages, bytes.size(), PROT_READ), 0);
    const Registration& memory = b->offer({pages, bytes.size()}, Access::remote_read);
    std::vector<std::byte> local(bytes.size());
    a->fabric.read(a->link(), buffer_of(local), address_of(memory), a->import(memory), {1, true});
    ASSERT_TRUE(completed(1));
    EXPECT_TRUE(local == bytes);
    ::munmap(pages, bytes.size());
}

TEST_P(UcxPath, MapsAllocatedMemory) {
    connect();
    const Registration& ring = b->allocate(64 * kib);
    EXPECT_EQ(address_of(ring) % 4096, 0);
    EXPECT_EQ(std::count(ring.base, ring.base + ring.length, std::byte{}), 64 * kib);
    const Target target = a->import(ring);
    std::byte* mapping = a->fabric.mapped(target, address_of(ring) + 100);
    ASSERT_EQ(mapping != nullptr, GetParam().maps);
    if (mapping != nullptr) {
        *mapping = std::byte{7};
        EXPECT_EQ(ring.base[100], std::byte{7});
    }
    EXPECT_EQ(a->fabric.mapped(target, address_of(ring) + ring.length), nullptr);
}

TEST_P(UcxPath, AWriteNeverPassesAnEarlierOne) {
    connect();
    std::vector<std::byte> remote(2 * mib);
    auto local = pattern(remote.size(), 3);
    const Registration& memory = b->offer(remote);
    const Registration& flag = b->allocate(4096);
    std::array raised{std::byte{1}};
    a->fabric.write(a->link(), buffer_of(local), address_of(memory), a->import(memory), {1, false});
    a->fabric.write(a->link(), buffer_of(raised), address_of(flag), a->import(flag), {2, false});
    raised[0] = {};
    ASSERT_TRUE(both_until([&] { return flag.base[0] == std::byte{1}; }));
    EXPECT_TRUE(local == remote);
    EXPECT_TRUE(a->completions.empty());
}

// Short and long writes take different paths, and each of these covers part of the one before.
TEST_P(UcxPath, OverlappingRequestsOfAnySizeTakeEffectInOrder) {
    connect();
    for (const Access access :
         {Access::all, Access::local_write | Access::remote_write | Access::remote_read}) {
        std::vector<std::byte> remote(mib);
        auto expected = remote;
        const Registration& memory = b->offer(remote, access);
        const Target target = a->import(memory);
        constexpr std::array sizes{mib, 8UL, 300 * kib, 200 * kib, 20 * kib, 100UL, 64 * kib};
        std::vector<std::vector<std::byte>> sources;
        for (std::size_t i = 0; i < 3 * sizes.size(); ++i) {
            auto& bytes = sources.emplace_back(pattern(sizes[i % sizes.size()], i));
            const std::size_t offset = remote.size() - bytes.size();
            std::ranges::copy(bytes, expected.data() + offset);
            a->fabric.write(a->link(), buffer_of(bytes), address_of(memory) + offset, target, {i, false});
        }
        std::vector<std::byte> read(remote.size());
        a->completions.clear();
        a->fabric.read(a->link(), buffer_of(read), address_of(memory), target, {99, true});
        ASSERT_TRUE(completed(1));
        EXPECT_TRUE(remote == expected);
        EXPECT_TRUE(read == expected);
    }
}

TEST_P(UcxPath, AShortWriteIsInPlaceWhenItCompletesThoughBothEndsWait) {
    connect();
    std::vector<std::byte> at_a(1000);
    std::vector<std::byte> at_b(1000);
    auto bytes = pattern(1000, 1);
    const Registration& memory_a = a->offer(at_a);
    const Registration& memory_b = b->offer(at_b);
    a->fabric.write(a->link(), buffer_of(bytes), address_of(memory_b), a->import(memory_b), {1, true});
    b->fabric.write(b->link(), buffer_of(bytes), address_of(memory_a), b->import(memory_a), {1, true});
    for (int pass = 0; pass < 100; ++pass) {
        a->poll();
    }
    EXPECT_EQ(a->completions.size(), at_b == bytes ? 1 : 0);
    ASSERT_TRUE(both_until([&] { return !a->completions.empty() && !b->completions.empty(); }));
    EXPECT_TRUE(at_a == bytes && at_b == bytes);
}

TEST_P(UcxPath, RefusesDamagedKeys) {
    connect();
    const RemoteKey good = b->allocate(4096).remote_key;
    for (std::size_t i = 0; i < encoded_size(decode_key(good).value()); ++i) {
        RemoteKey bad = good;
        bad[i] ^= std::byte{0x80};
        EXPECT_FALSE(a->fabric.import_key(a->link(), bad)) << "byte " << i;
        EXPECT_FALSE(a->fabric.import_key(a->link(), Bytes(good).first(i)));
    }
    std::vector<std::byte> oversized(good.begin(), good.end());
    oversized.resize(max_key_size + 1);
    EXPECT_FALSE(a->fabric.import_key(a->link(), oversized));
    EXPECT_FALSE(a->fabric.import_key(a->link(), RemoteKey{}));
}

TEST_P(UcxPath, RejectsAWriteBeyondItsKey) {
    connect();
    std::vector<std::byte> remote(200);
    auto local = pattern(100, 1);
    const Registration& memory = b->offer(std::span(remote).first(100));
    const Target target = a->import(memory);
    a->fabric.write(a->link(), buffer_of(local), address_of(memory) + 1, target, {1, false});
    a->fabric.write(a->link(), buffer_of(local), address_of(memory), target, {2, false});
    ASSERT_TRUE(completed(2));
    EXPECT_EQ(a->completions[0].status, WorkStatus::rejected);
    EXPECT_EQ(a->completions[1].status, WorkStatus::flushed);
    EXPECT_EQ(a->events.back().kind, Event::Kind::link_failed);
    EXPECT_TRUE(remote == std::vector<std::byte>(200));
}

TEST_P(UcxPath, LinksToItself) {
    a->fabric.connect(a->id, a->fabric.address(), {});
    a->poll();
    auto sent = pattern(500, 1);
    std::vector<std::byte> received(500);
    std::vector<std::byte> read(500);
    a->fabric.post_shared_receives(0, std::array{Receive{buffer_of(received), 1}});
    a->fabric.send(a->link(), buffer_of(sent), {2, false});
    const Registration& memory = a->offer(sent);
    a->fabric.read(a->link(), buffer_of(read), address_of(memory), a->import(memory), {3, true});
    ASSERT_TRUE(completed(2));
    EXPECT_TRUE(received == sent);
    EXPECT_TRUE(read == sent);
}

TEST_P(UcxPath, ClosesWithWorkThatThePeerNeverAnswers) {
    connect();
    auto remote = pattern(4 * mib, 1);
    auto local = remote;
    const Registration& memory = b->offer(remote);
    for (WorkId id = 0; id < 100; ++id) {
        a->fabric.send(a->link(), buffer_of(std::span(local).first(8000)), {id, true});
    }
    a->fabric.write(a->link(), buffer_of(local), address_of(memory), a->import(memory), {100, true});
    a->fabric.read(a->link(), buffer_of(local), address_of(memory), a->import(memory), {101, true});
    a->fabric.close(a->events[0].link);
    a->fabric.connect(b->id, b->fabric.address(), {});
    a->poll();
    ASSERT_EQ(a->events.size(), 2);
    EXPECT_EQ(a->events[1].kind, Event::Kind::connect_failed);
    b->fabric.close(b->events[0].link); // Until then, what has arrived may be written to `remote`.
}

TEST_P(UcxPath, ReportsAPeerThatWasNeverThere) {
    const std::vector<std::byte> address = b->fabric.address();
    b.reset();
#ifdef __SANITIZE_ADDRESS__
    const __lsan::ScopedDisabler excuse; // UCX leaks a small table when it cannot attach a peer's queue.
#endif
    a->fabric.connect(2, address, {});
    ASSERT_TRUE(poll_until({a.get()}, [&] { return !a->events.empty(); }));
    EXPECT_EQ(a->events[0].kind, Event::Kind::connect_failed);
    EXPECT_NE(a->events[0].remedy, "");
}

TEST_P(UcxPath, DeliversWhatAPeerSentBeforeItLeft) {
    connect();
    auto sent = pattern(100, 1);
    a->fabric.send(a->link(), buffer_of(sent), {1, true});
    End* helper = GetParam().maps ? a.get() : b.get(); // Only TCP needs the receiver's answer.
    ASSERT_TRUE(poll_until({a.get(), helper}, [&] { return !a->completions.empty(); }));
    a.reset();

    b->fabric.close(b->events[0].link);
    std::vector<std::byte> received(100);
    b->fabric.post_shared_receives(0, std::array{Receive{buffer_of(received), 1}});
    EXPECT_TRUE(received == sent);
}

TEST_P(UcxPath, ReportsAPeerKilledWhileConnecting) {
    may_complain = true; // UCX's TCP transport prints its own error too.
    connect_to_a_child_and_kill_it(Child::stays_silent);
    ASSERT_TRUE(learns_of_failure());
}

TEST_P(UcxPath, ReportsAPeerKilledWhileBothConnect) {
    may_complain = true;
    // Of two requests that cross, UCX answers one, by the workers' random ids.
    for (int round = 0; round < 12; ++round) {
        connect_to_a_child_and_kill_it(Child::connects_too);
        ASSERT_TRUE(learns_of_failure());
    }
}

TEST_P(UcxPath, ReportsAKilledPeer) {
    connect_to_a_child_and_kill_it(Child::answers);
    ASSERT_TRUE(poll_until({a.get()}, [&] { return a->events.size() == 2; }));
    EXPECT_EQ(a->events[1].kind, Event::Kind::link_failed);

    a->fabric.send(a->link(), {}, {1, false});
    a->poll();
    ASSERT_EQ(a->completions.size(), 1);
    EXPECT_EQ(a->completions[0].status, WorkStatus::flushed);
}

INSTANTIATE_TEST_SUITE_P(, UcxPath,
                         testing::Values(Path{"shared", "sm,tcp,self", true, true},
                                         Path{"no_cma", "posix", true, false},
                                         Path{"tcp", "tcp", false, false}),
                         testing::PrintToStringParamName());

// UCX 1.20 crashes if an endpoint is closed while a step of its flush is deferred.
TEST(UcxFabric, ClosesAtEveryStageOfAHandshake) {
    use_transports("sm,tcp");
    for (int passes = 0; passes < 8; ++passes) {
        End answering(2);
        End closing(1);
        closing.fabric.connect(answering.id, answering.fabric.address(), {});
        for (int pass = 0; pass < passes; ++pass) {
            answering.poll();
            std::this_thread::sleep_for(std::chrono::milliseconds(2)); // UCX's own thread takes part.
            closing.poll();
        }
        EXPECT_TRUE(closing.events.empty() || closing.events[0].kind == Event::Kind::connected);
    }
}

TEST(UcxFabric, ChecksAddresses) {
    use_transports("sm,tcp");
    const End end(1);
    std::vector<std::byte> address = end.fabric.address();
    EXPECT_EQ(end.fabric.routes(address).size(), 1);
    EXPECT_THROW((void)end.fabric.routes(Bytes(address).first(address.size() - 1)), Error);
    address[address.size() / 2] ^= std::byte{1};
    EXPECT_THROW((void)end.fabric.routes(address), Error);
    address[0] = std::byte{'V'};
    EXPECT_TRUE(end.fabric.routes(address).empty());
}

TEST(UcxFabric, ExplainsWhyUcxCannotStart) {
    use_transports("no_such_transport");
    try {
        const End end(1);
        ADD_FAILURE() << "it started";
    } catch (const Error& error) {
        EXPECT_NE(error.cause().find("no_such_transport"), std::string::npos) << error.cause();
    }
}

} // namespace
} // namespace ibring::ucx
