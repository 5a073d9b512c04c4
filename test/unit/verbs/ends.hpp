// Real fabrics in one process, for tests that run on the model or in the guest.
#pragma once

#include "fabric/verbs/fabric.hpp"
#include "model/control.hpp"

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

/// The same tests run on each of these.
struct Bed {
    const char* name;
    const char* interface; ///< Null on the model.
    Settings settings;
};

inline void PrintTo(const Bed& bed, std::ostream* out) {
    *out << bed.name;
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

class OnEachBed : public testing::TestWithParam<Bed> {
protected:
    static void set_port(bool up) {
        if (GetParam().interface != nullptr) {
            set_interface(GetParam().interface, up);
        } else {
            model::change(up ? "model0 up" : "model0 down");
        }
    }
    void TearDown() override { set_port(true); } // Other tests share the guest.

    Settings settings = GetParam().settings;
};

/// As the plugin does it, with whatever differs from the defaults counted as given.
inline Discovery tuned_discovery(const Settings& settings) {
    ParameterNames given;
    for (const Parameter& parameter : parameters()) {
        if (parameter.syntax.format(settings) != parameter.syntax.format(Settings{})) {
            given.emplace(parameter.name);
        }
    }
    Discovery discovery = discover(settings);
    if (discovery.problem) {
        throw discovery.problem->error();
    }
    assign_profiles(discovery, DeviceTable::load(settings), given);
    return discovery;
}

/// A fabric with a little registered memory.
class Rank {
public:
    Rank(PeerId self, const Settings& settings) : Rank(tuned_discovery(settings), self) {}
    Rank(const Discovery& discovery, PeerId self) : id(self), fabric(discovery, log(), self) {
        EXPECT_EQ(
            fabric.registrar().register_memory(memory.data(), memory.size(), Access::all, all_rails, pinned),
            0);
    }
    ~Rank() {
        fabric.close_datagrams();
        fabric.registrar().deregister(pinned);
    }

    void connect(Rank& other, std::size_t route = 0) {
        const auto address = other.fabric.address();
        fabric.connect(other.id, address, fabric.routes(address).at(route));
    }

    /// Passes over events of other kinds, but for a failure to connect.
    std::optional<Event> event_by_now(Event::Kind kind) {
        if (kind == Event::Kind::connected) {
            let_proofs_complete();
        }
        while (fabric.has_events()) {
            auto found = fabric.next_event();
            if (found && found->kind == kind) {
                return found;
            }
            if (found && found->kind == Event::Kind::connect_failed) {
                throw std::runtime_error(found->cause);
            }
        }
        return std::nullopt;
    }
    Event event(Event::Kind kind) {
        std::optional<Event> found;
        await("an event", [&] { return (found = event_by_now(kind)).has_value(); });
        return *found;
    }

    std::optional<Completion> poll(Rail rail = 0) {
        Completion found{};
        if (!early_.at(rail).empty()) {
            found = early_[rail].front();
            early_[rail].pop_front();
            return found;
        }
        return fabric.poll(rail, {&found, 1}) == 1 ? std::optional(found) : std::nullopt;
    }

    /// Passes over other completions.
    Completion completion(WorkId work, Rail rail = 0) {
        std::optional<Completion> found;
        await("a completion", [&] {
            do {
                found = poll(rail);
            } while (found && found->id != work);
            return found.has_value();
        });
        return *found;
    }

    bool send_datagram(Rank& to, Buffer bytes, Work work) {
        const auto theirs = to.fabric.address();
        return fabric.send_datagram(to.id, theirs, fabric.routes(theirs).at(0), bytes, work);
    }

    void post_datagram_receive(std::size_t offset, WorkId work) {
        const Receive receive{buffer(offset, datagram_prefix + fabric.capabilities().datagrams.size), work};
        fabric.post_datagram_receives(0, {&receive, 1});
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
    /// The service thread adds to these before the event that follows from the same cause.
    std::vector<std::string> warnings;
    std::vector<std::byte> memory = std::vector<std::byte>(64 * kib);
    VerbsFabric fabric;
    Registration pinned;

private:
    /// With rdma_cm, a link is announced only after a completion of the fabric's own has been polled.
    void let_proofs_complete() {
        for (Rail rail = 0; rail < fabric.capabilities().rails; ++rail) {
            Completion found{};
            while (fabric.poll(rail, {&found, 1}) == 1) {
                early_.at(rail).push_back(found);
            }
        }
    }

    Log log() {
        return {std::getenv("IBRING_TEST_VERBOSE") != nullptr ? Verbosity::connections : Verbosity::quiet,
                [](std::string_view line) { std::puts(std::string(line).c_str()); },
                [this](const Error& warning) { warnings.emplace_back(warning.what()); }};
    }

    std::array<std::deque<Completion>, max_rails> early_; ///< Polled while waiting for an event.
};

/// Two ranks' `connected` events. They may be one rank.
struct Linked {
    /// Waits for the link, and sends the greeting with which the protocol starts.
    Linked(Rank& first, Rank& second) : a(first), b(second) {
        // Either may be the initiator, which must be polled for the other's end to open.
        std::optional<Event> opened_a;
        std::optional<Event> opened_b;
        await("a link", [&] {
            opened_a = opened_a ? opened_a : a.event_by_now(Event::Kind::connected);
            opened_b = opened_b ? opened_b : &a == &b ? opened_a : b.event_by_now(Event::Kind::connected);
            return opened_a && opened_b;
        });
        at_a = *opened_a;
        at_b = *opened_b;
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
