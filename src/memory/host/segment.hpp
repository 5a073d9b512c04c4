// The memory that a job's ranks on one host share.
//
// It has no lock, so a rank that is stopped or killed holds nobody up. Every word is changed by one atomic
// operation, and says which seat it belongs to, so that any rank can clear up after a dead one.
#pragma once

#include "ibring/error.hpp"
#include "ibring/settings.hpp"
#include "memory/host/rendezvous.hpp"
#include "memory/pool/anonymous_pages.hpp"

#include <atomic>
#include <span>

namespace ibring {

class Segment {
public:
    /// No chunk of a free list is longer, and each has this much of the file to itself.
    static constexpr std::size_t place_size = 512 * kib;

    struct Terms {
        std::string job; ///< Equal for the ranks of one job on one host, and for no others.
        std::size_t ranks = 1;
        std::size_t pool_minimum = 0;
        std::size_t pool_maximum = 0; ///< 0 derives it from the ranks and the room in `folder`.
        std::string folder = "/dev/shm";
        std::chrono::milliseconds patience = std::chrono::seconds(10);
    };

    using Word = std::atomic<std::uint64_t>;

    struct Header {
        // The first rank's terms, which never change.
        std::uint64_t seats = 0;
        std::uint64_t places = 0;
        std::uint64_t pool_minimum = 0;
        std::uint64_t pool_maximum = 0;

        Word growths;      ///< Counts the times that a free list has grown.
        Word recalls;      ///< Counts the times that a rank could not have its own share.
        Word out_of_space; ///< Set by the rank that reports it.
        // Only for the counters, and changed often.
        alignas(64) Word pinned;
        Word pinned_peak;
    };

    /// One rank's line in the pin account. A seat is never used twice.
    struct Seat {
        Word share;   ///< What the rank adds to the host's budget.
        Word granted; ///< What it may pin without asking.
        Word pinned;
    };

    /// The state of one chunk of the pool.
    struct alignas(8) Place {
        /// An `idle` chunk becomes `stale` while nobody takes it. A `retired` place is never used again.
        enum class State : std::uint16_t { empty, taken, idle, stale, retired };

        State state = State::empty;
        std::uint16_t seat = 0; ///< Who has it, or had it last.
        std::int16_t node = 0;
        std::uint16_t kibibytes = 0;

        [[nodiscard]] std::size_t length() const { return kibibytes * kib; }
        [[nodiscard]] bool is_free() const { return state == State::idle || state == State::stale; }
    };

    /// Joins the job's segment, or makes it. Throws Error.
    explicit Segment(const Terms& terms);

    [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(tables_.get()); }
    [[nodiscard]] std::span<Seat> seats() const;
    [[nodiscard]] std::span<std::atomic<Place>> places() const;
    [[nodiscard]] std::uint16_t own_seat() const { return static_cast<std::uint16_t>(meeting_.seat()); }

    /// For a seat that has left its mark in a table. One system call.
    [[nodiscard]] bool is_gone(std::size_t seat) const;

    /// Null if the kernel refuses. The pages may be touched only after `reserve`.
    [[nodiscard]] AnonymousPages map(std::size_t place, std::size_t length) const;
    /// Gives the place pages where it has none. Returns 0 or an errno value.
    [[nodiscard]] int reserve(std::size_t place, std::size_t length) const;
    /// Returns the place's pages to the kernel.
    void discard(std::size_t place) const;
    /// What to tell the user when `reserve` has failed.
    [[nodiscard]] Error shortage(int code) const;

private:
    [[nodiscard]] off_t offset_of(std::size_t place) const;

    std::string folder_;
    Rendezvous meeting_;
    AnonymousPages tables_;
};

} // namespace ibring
