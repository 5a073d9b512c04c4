#include "tools/bench/exchange.hpp"

#include "ibring/error.hpp"

#include <fmt/format.h>

#include <chrono>
#include <utility>

namespace ibring::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int data_tag = 1;
constexpr int acknowledgement_tag = 2;
constexpr std::size_t cache_line = 64;

double seconds(Clock::duration duration) {
    return std::chrono::duration<double>(duration).count();
}

/// Differs between ranks and between exchanges, so no earlier message can pass for a later one.
std::uint64_t first_serial(int rank, std::uint64_t exchange) {
    return static_cast<std::uint64_t>(rank) * 1'000'000'000'000'037 + exchange * 1'000'000'007;
}

} // namespace

Exchange::Exchange(const Case& what, Pair pair, bool verify)
    : case_(what), pair_(pair), verify_(verify), count_(static_cast<int>(what.size)),
      stride_((what.size + cache_line - 1) / cache_line * cache_line), outgoing_(stride_ * what.window),
      incoming_(stride_ * what.window), requests_(2 * what.window) {
    static std::uint64_t exchanges = 0; // Both partners make the same sequence of them.
    sent_ = first_serial(pair.rank, ++exchanges);
    received_ = first_serial(pair.partner(), exchanges);
}

std::size_t Exchange::messages_per_round() const {
    return case_.test->traffic == Traffic::one_way_stream ? case_.window : 2 * case_.window;
}

void Exchange::run(std::span<double> rounds) {
    if (!case_.test->streams()) {
        ping_pong(rounds);
        return;
    }
    Clock::time_point last = Clock::now();
    for (double& round : rounds) {
        stream_window();
        const Clock::time_point now = Clock::now();
        round = seconds(now - std::exchange(last, now));
    }
}

// The clock is read just after a send, while the message travels, so that it adds nothing to a round trip.
// A sample is thus a receive and the next send; the last receive goes with the first send.
void Exchange::ping_pong(std::span<double> rounds) {
    const auto send = [&] {
        MPI_Send(to_send(0), count_, MPI_BYTE, pair_.partner(), data_tag, MPI_COMM_WORLD);
    };
    const auto receive = [&] {
        MPI_Recv(to_receive(0), count_, MPI_BYTE, pair_.partner(), data_tag, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        check(0);
    };
    Clock::time_point last = Clock::now();
    for (double& round : rounds) {
        if (!pair_.leads()) {
            receive();
        }
        send();
        const Clock::time_point now = Clock::now();
        round = seconds(now - std::exchange(last, now));
        if (pair_.leads()) {
            receive();
        }
    }
    rounds.front() += seconds(Clock::now() - last);
}

void Exchange::stream_window() {
    const bool two_way = case_.test->traffic == Traffic::two_way_stream;
    const std::size_t receives = two_way || !pair_.leads() ? case_.window : 0;
    const std::size_t sends = two_way || pair_.leads() ? case_.window : 0;
    const int partner = pair_.partner();
    MPI_Request* request = requests_.data();
    for (std::size_t slot = 0; slot < receives; ++slot) {
        MPI_Irecv(to_receive(slot), count_, MPI_BYTE, partner, data_tag, MPI_COMM_WORLD, request++);
    }
    for (std::size_t slot = 0; slot < sends; ++slot) {
        MPI_Isend(to_send(slot), count_, MPI_BYTE, partner, data_tag, MPI_COMM_WORLD, request++);
    }
    MPI_Waitall(static_cast<int>(receives + sends), requests_.data(), MPI_STATUSES_IGNORE);
    for (std::size_t slot = 0; slot < receives; ++slot) {
        check(slot);
    }
    // A finished send may only be buffered. Without this the sender would time its own queue.
    if (pair_.leads()) {
        MPI_Recv(nullptr, 0, MPI_BYTE, partner, acknowledgement_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(nullptr, 0, MPI_BYTE, partner, acknowledgement_tag, MPI_COMM_WORLD);
    }
}

std::span<std::byte> Exchange::message(const Mapping& buffers, std::size_t slot) const {
    return {buffers.data() + slot * stride_, case_.size};
}

std::byte* Exchange::to_send(std::size_t slot) {
    if (verify_) {
        fill(message(outgoing_, slot), sent_++);
    }
    return message(outgoing_, slot).data();
}

std::byte* Exchange::to_receive(std::size_t slot) {
    if (verify_) {
        spoil(message(incoming_, slot), received_ + slot);
    }
    return message(incoming_, slot).data();
}

void Exchange::check(std::size_t slot) {
    if (!verify_) {
        return;
    }
    if (const auto wrong = first_wrong_byte(message(incoming_, slot), received_++)) {
        throw Error("",
                    fmt::format("byte {} of a {}-byte message from rank {} is wrong, in the test '{}'",
                                *wrong, case_.size, pair_.partner(), case_.test->name),
                    "run no jobs over this transport until the cause is known");
    }
}

} // namespace ibring::bench
