// Real fabrics in one process, for tests that run in the guest.
#pragma once

#include "fabric/verbs/fabric.hpp"

#include <gtest/gtest.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cstdlib>
#include <cstring>
#include <thread>

namespace ibring::verbs {

using namespace std::chrono_literals;

/// Throws, and so ends the test, if the condition does not come true.
inline void await(const char* what, auto condition, Time patience = 8s) {
    for (const Time deadline = VerbsFabric::now() + patience; !condition();
         std::this_thread::sleep_for(1ms)) {
        if (VerbsFabric::now() > deadline) {
            throw std::runtime_error(std::string("waited in vain for ") + what);
        }
    }
}

inline void shell(const std::string& command) {
    if (std::system(command.c_str()) != 0) {
        throw std::runtime_error(command + " failed");
    }
}

/// As `ip link set` does, but within a handshake's lifetime even in a slow guest.
inline void set_interface(const char* name, bool up) {
    const OwnedDescriptor control(socket(AF_INET, SOCK_DGRAM, 0));
    ifreq request{};
    std::strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    ASSERT_EQ(ioctl(control.get(), SIOCGIFFLAGS, &request), 0);
    request.ifr_flags = static_cast<short>(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    ASSERT_EQ(ioctl(control.get(), SIOCSIFFLAGS, &request), 0);
}

inline Log narrator() {
    return {std::getenv("IBRING_TEST_VERBOSE") != nullptr ? Verbosity::connections : Verbosity::quiet,
            [](std::string_view line) { std::puts(std::string(line).c_str()); }};
}

/// A fabric with a little registered memory.
class Rank {
public:
    Rank(PeerId self, const Settings& settings)
        : id(self), fabric(discover(settings), settings, narrator(), self) {
        EXPECT_EQ(
            fabric.registrar().register_memory(memory.data(), memory.size(), Access::all, all_rails, pinned),
            0);
    }
    ~Rank() { fabric.registrar().deregister(pinned); }

    void connect(Rank& other, std::size_t route = 0) {
        const auto address = other.fabric.address();
        fabric.connect(other.id, address, fabric.routes(address).at(route));
    }

    /// Passes over events of other kinds, but for a failure to connect.
    Event event(Event::Kind kind) {
        std::optional<Event> found;
        await("an event", [&] {
            while (fabric.has_events() && (!found || found->kind != kind)) {
                found = fabric.next_event();
                if (found && found->kind == Event::Kind::connect_failed && kind != found->kind) {
                    throw std::runtime_error(found->cause);
                }
            }
            return found && found->kind == kind;
        });
        return *found;
    }

    Completion completion(WorkId work, Rail rail = 0) {
        Completion found{};
        await("a completion", [&] { return fabric.poll(rail, {&found, 1}) == 1 && found.id == work; });
        return found;
    }

    void post_receive(const Event& link, Buffer into, WorkId work) {
        const Receive receive{into, work};
        fabric.capabilities().shared_receives ? fabric.post_shared_receives(link.route.local, {&receive, 1})
                                              : fabric.post_receives(fabric.link(link.link), {&receive, 1});
    }

    Buffer buffer(std::size_t offset, std::uint32_t length) { return {&memory[offset], length, &pinned}; }
    std::uint64_t address(std::size_t offset) { return reinterpret_cast<std::uintptr_t>(&memory[offset]); }
    VerbsFabric::Target target(const Event& link, const Rank& owner) {
        return VerbsFabric::import_key(fabric.link(link.link), owner.pinned.remote_key).value();
    }

    PeerId id;
    std::vector<std::byte> memory = std::vector<std::byte>(64 * kib);
    VerbsFabric fabric;
    Registration pinned;
};

/// Two ranks' `connected` events. They may be one rank.
struct Linked {
    /// Waits for the link, and sends the greeting with which the protocol starts.
    Linked(Rank& first, Rank& second)
        : a(first), b(second), at_a(a.event(Event::Kind::connected)),
          at_b(&a == &b ? at_a : b.event(Event::Kind::connected)) {
        if (!a.fabric.capabilities().shared_receives) {
            const auto [caller, called] = at_a.traits.initiator ? std::pair(&a, &b) : std::pair(&b, &a);
            const Event& link = at_a.traits.initiator ? at_a : at_b;
            caller->fabric.send(caller->fabric.link(link.link), {}, {1, false});
            EXPECT_EQ(called->completion(0, link.route.remote).status, WorkStatus::ok);
        }
    }

    /// `a` reads `b`'s memory.
    void expect_working() {
        for (std::size_t i = 0; i < 20000; ++i) {
            a.memory[30000 + i] = {};
            b.memory[i] = static_cast<std::byte>(i % 251 + 1);
        }
        a.fabric.read(a.fabric.link(at_a.link), a.buffer(30000, 20000), b.address(0), a.target(at_a, b),
                      {77, true});
        const Completion done = a.completion(77, at_a.route.local);
        EXPECT_EQ(done.status, WorkStatus::ok) << done.cause;
        EXPECT_EQ(done.link, at_a.link);
        EXPECT_TRUE(std::equal(&b.memory[0], &b.memory[20000], &a.memory[30000]));
    }

    Rank& a;
    Rank& b;
    Event at_a;
    Event at_b;
};

} // namespace ibring::verbs
