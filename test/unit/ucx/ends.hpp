// Two UCX fabrics in one process, and what they have reported.
#pragma once

#include "fabric/ucx/fabric.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <thread>

namespace ibring::ucx {

inline std::vector<std::byte> pattern(std::size_t length, std::size_t seed) {
    std::vector<std::byte> bytes(length);
    for (std::size_t i = 0; i < length; ++i) {
        bytes[i] = static_cast<std::byte>(seed + i + i / 251);
    }
    return bytes;
}

inline Buffer buffer_of(std::span<std::byte> bytes) {
    return {bytes.data(), static_cast<std::uint32_t>(bytes.size())};
}

inline std::uint64_t address_of(const Registration& memory) {
    return reinterpret_cast<std::uintptr_t>(memory.base);
}

struct End {
    explicit End(PeerId name) : id(name), fabric(Settings{}, Log{}, name) {}
    ~End() {
        for (Registration& registration : registrations) {
            fabric.registrar().deregister(registration);
        }
    }

    void poll() {
        std::array<Completion, 8> batch{};
        const std::size_t count = fabric.poll(0, batch);
        completions.insert(completions.end(), batch.data(), batch.data() + count);
        while (auto event = fabric.next_event()) {
            events.push_back(*event);
        }
    }
    UcxFabric::Link& link() { return fabric.link(events.at(0).link); }

    Registration& allocate(std::size_t length) {
        EXPECT_EQ(fabric.registrar().allocate(length, Access::all, all_rails, registrations.emplace_back()),
                  0);
        return registrations.back();
    }
    Registration& offer(std::span<std::byte> bytes, Access access = Access::all) {
        EXPECT_EQ(fabric.registrar().register_memory(bytes.data(), bytes.size(), access, all_rails,
                                                     registrations.emplace_back()),
                  0);
        return registrations.back();
    }
    Target import(const Registration& memory) {
        return fabric.import_key(link(), Bytes(memory.remote_key).first(fabric.capabilities().key_size))
            .value();
    }

    PeerId id;
    UcxFabric fabric;
    std::deque<Registration> registrations;
    std::vector<Completion> completions;
    std::vector<Event> events;
};

/// Polls the ends until `done`, or for much longer than that could take.
template <typename Condition>
bool poll_until(std::initializer_list<End*> ends, Condition done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!done() && std::chrono::steady_clock::now() < deadline) {
        for (End* end : ends) {
            end->poll();
        }
        std::this_thread::yield();
    }
    return done();
}

} // namespace ibring::ucx
