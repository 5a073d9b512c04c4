// A rank's RMA window, and the record of what its bytes must be.
#pragma once

#include "sim/cluster/pages.hpp"
#include "sim/cluster/process.hpp"

namespace ibring::sim {

class Window {
public:
    static constexpr std::size_t lane_size = 9000;

    /// A part that one transfer uses at a time. It stays busy if that fails.
    struct Lane {
        std::span<std::byte> memory;
        std::vector<std::byte> expected;
        bool busy = false;

        void check(PeerId owner) const;
    };

    /// An addition raises its own field of a shared word, so a repeated or a lost one shows.
    /// A swap has a word to itself.
    struct Update {
        std::uint64_t* word;
        std::uint64_t value;
        std::uint64_t mask;
        AtomicKind kind;
        std::optional<Status> status;
    };

    Window(Process& owner, std::size_t ranks);

    /// Null if the one that it tries is busy.
    Lane* take_lane(Random& random);
    /// Null if the words are used up.
    Update* new_update(AtomicKind kind);
    void finish(Update& update, Status status, std::uint64_t old_value);
    void check() const;

    Region* region;
    Handle handle;

private:
    static constexpr std::size_t words = 128;
    static constexpr unsigned field_bits = 4;

    void check(const Update& update) const;

    PeerId owner_;
    Pages pages_;
    std::vector<Lane> lanes_;
    std::deque<Update> updates_;
    std::size_t words_used_ = 0;
    std::uint64_t* sum_ = nullptr;
    unsigned sum_bits_used_ = 64;
};

} // namespace ibring::sim
