// A PinnedMemory on a registrar that only keeps accounts.
#pragma once

#include "memory/pinned_memory.hpp"

#include <gtest/gtest.h>

#include <cerrno>
#include <map>

namespace ibring {

inline const std::size_t page = page_size();

class FakeRegistrar : public Registrar {
public:
    struct Record {
        AddressRange range;
        Access access;
        RailSet rails;
    };

    ~FakeRegistrar() override { EXPECT_TRUE(live.empty()); }

    int register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                        Registration& out) override {
        ++attempts;
        const AddressRange range = AddressRange::of(base, length);
        if (error != 0 || pinned + charge(range, rails) > kernel_limit) {
            return error != 0 ? error : ENOMEM;
        }
        pinned += charge(range, rails);
        out = {.base = base, .length = length, .local_keys = {++last_key}};
        live.emplace(last_key, Record{range, access, rails});
        return 0;
    }

    void deregister(Registration& registration) noexcept override {
        const auto record = live.extract(registration.local_keys[0]);
        ASSERT_FALSE(record.empty());
        pinned -= charge(record.mapped().range, record.mapped().rails);
    }

    [[nodiscard]] std::size_t charges_per_page(RailSet rails) const override {
        return rails == all_rails ? devices : 1;
    }

    std::map<std::uint32_t, Record> live; ///< By key, which counts up.
    std::uint32_t last_key = 0;
    std::size_t attempts = 0;
    std::size_t pinned = 0;
    std::size_t devices = 1;
    std::size_t kernel_limit = SIZE_MAX;
    int error = 0;

private:
    [[nodiscard]] std::size_t charge(AddressRange range, RailSet rails) const {
        return range.pages().size() * charges_per_page(rails);
    }
};

struct Rig {
    explicit Rig(std::size_t limit = 64 * mib, const Settings& settings = {},
                 std::unique_ptr<PageWatch> page_watch = std::make_unique<PageWatch>())
        : watch(page_watch.get()),
          memory(registrar, settings, counters, Log{}, limit, std::move(page_watch)) {}

    /// The key that the cache gives for these bytes, or 0 if it gives none.
    std::uint32_t key(std::byte* base, std::size_t length, Access access = Access::remote_read) {
        const Pin pin = memory.cached(base, length, access);
        return pin ? pin.registration().local_keys[0] : 0;
    }

    FakeRegistrar registrar;
    Counters counters;
    PageWatch* watch;
    PinnedMemory memory;
};

} // namespace ibring
