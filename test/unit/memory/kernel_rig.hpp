// A Rig on the real userfaultfd. Its tests also run in the guest, where they may not skip.
#pragma once

#include "page_changes.hpp"
#include "rig.hpp"

#include <optional>

namespace ibring {

class Kernel : public testing::Test {
protected:
    void SetUp() override {
        WatchChoice choice = choose_page_watch({});
        if (choice.status.mode != WatchMode::userfaultfd) {
            GTEST_SKIP() << choice.status.reason;
        }
        rig.emplace(64 * mib, Settings{}, std::move(choice.watch));
    }

    /// The key under which these bytes are cached, now if not before, or 0.
    std::uint32_t key(page_changes::Bytes bytes) { return rig->key(bytes.data(), bytes.size()); }

    Sighting sight(page_changes::Bytes bytes) {
        return rig->memory.sight(bytes.data(), bytes.size(), Access::remote_read);
    }

    std::optional<Rig> rig;
};

} // namespace ibring
