// A link's send queue: the one place that posts, decides signalling and retires requests.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/fabric.hpp"
#include "memory/pin.hpp"
#include "protocol/rail_pools.hpp"

#include <algorithm>
#include <list>
#include <memory_resource>

namespace ibring {

/// How many slots a request must leave free, so that the more urgent kinds never wait behind it.
enum class Urgency : std::uint32_t { report = 0, control = 2, data = 4 };

/// The fate of a read, write or atomic, for its owner to poll.
enum class Flight : std::uint8_t { grounded, flying, landed, lost };

template <Fabric F>
class SendQueue {
public:
    using Target = typename F::Target;

    /// What must outlive a request.
    struct Held {
        Lease buffer;
        Pin pin;
        Target target;
        Flight* flight = nullptr;
    };

    SendQueue(F& fabric, LinkId id, const LinkTraits& traits, std::size_t signal_interval,
              CompletionRoom& room, Counters& counters, std::pmr::memory_resource* heap)
        : fabric_(fabric), wire_(fabric.link(id)), room_(room), counters_(counters),
          depth_(traits.send_depth),
          // A queue too full for any kind of request therefore has a completion coming.
          interval_(std::clamp<std::uint64_t>(signal_interval, 1, depth_ / 4)), waiting_(heap) {
        update_plain_room();
    }

    /// Sends have odd ids; receives have the even address of their fragment.
    static bool owns(WorkId id) { return (id & 1) != 0; }

    [[nodiscard]] typename F::Link& wire() const { return wire_; }
    [[nodiscard]] bool has_room(Urgency urgency) const {
        const auto reserve = static_cast<std::uint32_t>(urgency);
        return posted_ - retired_ + reserve < depth_ && room_.sends > reserve;
    }
    /// There is room for data, and it needs no signal: `write_plain` may be used.
    [[nodiscard]] bool has_plain_room() const { return posted_ < plain_until_ && room_.sends > room_.scarce; }
    /// Transfers and atomics take two slots at most, and leave half of the queue to records.
    [[nodiscard]] bool has_room_for_transfer() const {
        return posted_ - retired_ < depth_ / 2 && room_.sends > static_cast<std::uint32_t>(Urgency::data) + 1;
    }
    [[nodiscard]] bool awaits_completion() const { return signalled_ > retired_; }
    [[nodiscard]] std::uint64_t retired() const { return retired_; }

    void send(Buffer bytes, bool signalled) { fabric_.send(wire_, bytes, claim(signalled)); }

    /// The last request must have been signalled.
    void hold_behind_last(Held held) { hold(std::move(held), 0, false); }

    void write(Buffer bytes, std::uint64_t address, const Target& target, bool signalled = false) {
        fabric_.write(wire_, bytes, address, target, claim(signalled));
    }

    [[gnu::always_inline]] void write_plain(Buffer bytes, std::uint64_t address, const Target& target) {
        fabric_.write(wire_, bytes, address, target, {count_request(), false});
    }

    /// With a `witness`, a read of the last byte follows, whose completion proves that the bytes landed.
    void put(Buffer bytes, std::uint64_t address, Held held, std::optional<Buffer> witness) {
        const Target& target = hold(std::move(held), witness ? 2 : 1, witness.has_value());
        write(bytes, address, target, !witness);
        if (witness) {
            fabric_.read(wire_, *witness, address + bytes.length - 1, target, claim(true));
        }
    }

    void read(Buffer into, std::uint64_t address, const Target& target) {
        hold({}, 1, true);
        fabric_.read(wire_, into, address, target, claim(true));
    }
    void get(Buffer into, std::uint64_t address, Held held) {
        const Target& target = hold(std::move(held), 1, true);
        fabric_.read(wire_, into, address, target, claim(true));
    }

    void atomic(Buffer result, std::uint64_t address, AtomicOperands operands, Held held) {
        const Target& target = hold(std::move(held), 1, true);
        fabric_.atomic(wire_, result, address, target, operands, claim(true));
    }

    /// Fails if the peer or the path is gone, whatever the peer's CPU is doing.
    void probe() { write({}, 0, no_target_, true); }

    /// A completion retires every request up to its own, but none from an unanswered read onwards: siw
    /// completes a write or a send while an earlier read is still waiting for its bytes.
    void retire(WorkId id) {
        if (broken_) {
            return;
        }
        const std::uint64_t request = id >> 1;
        completed_ = std::max(completed_, request);
        const auto stop = std::ranges::find_if(waiting_, [&](const Waiting& entry) {
            return entry.request > completed_ || (entry.awaits_answer && entry.request != request);
        });
        release_through(stop == waiting_.end() ? completed_ : std::min(completed_, stop->request - 1),
                        Flight::landed);
    }
    /// A request has failed, so no later completion can vouch for those before it.
    void note_failure() { broken_ = true; }

    /// The fabric wants targets gone before it closes the link, and memory kept until it has.
    void drop_targets() {
        for (Waiting& entry : waiting_) {
            entry.held.target = Target{};
        }
    }
    void abandon() { release_through(posted_, Flight::lost); }

private:
    struct Waiting {
        std::uint64_t request;
        Held held;
        bool awaits_answer; ///< A read or an atomic, for which only its own completion vouches.
    };

    [[gnu::always_inline]] WorkId count_request() {
        --room_.sends;
        ++counters_.work_requests;
        return ++posted_ << 1 | 1;
    }

    Work claim(bool signalled) {
        const WorkId id = count_request();
        signalled = signalled || posted_ - signalled_ >= interval_ || room_.sends < room_.scarce;
        if (signalled) {
            signalled_ = posted_;
            update_plain_room();
        }
        return {id, signalled};
    }

    void update_plain_room() {
        plain_until_ = std::min(signalled_ + interval_ - 1,
                                retired_ + depth_ - static_cast<std::uint32_t>(Urgency::data));
    }

    const Target& hold(Held held, std::uint64_t requests, bool awaits_answer) {
        if (held.flight != nullptr) {
            *held.flight = Flight::flying;
        }
        return waiting_.emplace_back(Waiting{posted_ + requests, std::move(held), awaits_answer}).held.target;
    }

    void release_through(std::uint64_t request, Flight fate) {
        room_.sends += static_cast<std::uint32_t>(request - retired_);
        retired_ = request;
        update_plain_room();
        while (!waiting_.empty() && waiting_.front().request <= request) {
            if (Flight* flight = waiting_.front().held.flight) {
                *flight = fate;
            }
            waiting_.pop_front();
        }
    }

    F& fabric_;
    typename F::Link& wire_;
    CompletionRoom& room_;
    Counters& counters_;
    std::uint64_t depth_;
    std::uint64_t interval_;
    std::uint64_t posted_ = 0;
    std::uint64_t signalled_ = 0;
    std::uint64_t completed_ = 0; ///< The latest request that a completion has named.
    std::uint64_t retired_ = 0;
    std::uint64_t plain_until_ = 0;
    bool broken_ = false;
    std::pmr::list<Waiting> waiting_;
    Target no_target_{};
};

} // namespace ibring
