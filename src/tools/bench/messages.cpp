// The tests that send and receive.
#include "tools/bench/exchange.hpp"
#include "tools/bench/layout.hpp"

namespace ibring::bench {
namespace {

constexpr int data_tag = 1;
constexpr int acknowledgement_tag = 2;
constexpr double computing_seconds = 0.010;

class MessageExchange final : public Exchange {
public:
    MessageExchange(const Case& what, Pair pair, bool verify)
        : case_(what), pair_(pair), layout_(what), extent_(layout_.extent()), requests_(2 * what.window) {
        if (verify) {
            verifier_.emplace(what, pair);
        }
        if (what.test->buffers != Buffers::temporary) {
            map_buffers();
        }
    }

    void run(std::span<double> rounds) override {
        if (case_.test->traffic == Traffic::ping_pong && case_.test->buffers != Buffers::temporary) {
            ping_pong(rounds);
            return;
        }
        Stopwatch clock;
        for (double& round : rounds) {
            run_round();
            round = clock.lap();
        }
    }

private:
    void map_buffers() {
        const Buffers kind = case_.test->buffers;
        outgoing_.emplace(extent_ * case_.window, kind == Buffers::shared);
        const bool one_way =
            case_.test->traffic == Traffic::one_message || case_.test->traffic == Traffic::busy_sender;
        if ((kind == Buffers::two || kind == Buffers::fresh) && !one_way) {
            incoming_.emplace(extent_ * case_.window);
        }
    }

    // The clock is read just after a send, while the message travels, so that it adds nothing to a round
    // trip. A sample is thus a receive and the next send; the last receive goes with the first send.
    void ping_pong(std::span<double> rounds) {
        Stopwatch clock;
        for (double& round : rounds) {
            if (!pair_.leads()) {
                receive();
            }
            send();
            round = clock.lap();
            if (pair_.leads()) {
                receive();
            }
        }
        rounds.front() += clock.lap();
    }

    void run_round() {
        switch (case_.test->traffic) {
        case Traffic::ping_pong:
            map_buffers();
            pair_.leads() ? send() : receive();
            pair_.leads() ? receive() : send();
            outgoing_.reset();
            break;
        case Traffic::one_message:
            pair_.leads() ? send() : receive();
            MPI_Sendrecv(nullptr, 0, MPI_BYTE, pair_.partner(), acknowledgement_tag, nullptr, 0, MPI_BYTE,
                         pair_.partner(), acknowledgement_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            break;
        case Traffic::busy_sender:
            pair_.leads() ? receive() : send_while_computing(); // The leader's times are the ones reported.
            break;
        case Traffic::halo:
            exchange_window(true, true);
            break;
        default:
            stream();
        }
    }

    void send() {
        MPI_Send(to_send(0), layout_.count(), layout_.type(), pair_.partner(), data_tag, MPI_COMM_WORLD);
    }

    void receive() {
        MPI_Recv(to_receive(0), layout_.count(), layout_.type(), pair_.partner(), data_tag, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        check(0);
    }

    void send_while_computing() {
        MPI_Isend(to_send(0), layout_.count(), layout_.type(), pair_.partner(), data_tag, MPI_COMM_WORLD,
                  requests_.data());
        Stopwatch clock;
        for (double spent = 0; spent < computing_seconds;) {
            spent += clock.lap();
        }
        MPI_Wait(requests_.data(), MPI_STATUS_IGNORE);
    }

    void exchange_window(bool sends, bool receives) {
        const int partner = pair_.partner();
        MPI_Request* request = requests_.data();
        for (std::size_t slot = 0; receives && slot < case_.window; ++slot) {
            MPI_Irecv(to_receive(slot), layout_.count(), layout_.type(), partner, data_tag, MPI_COMM_WORLD,
                      request++);
        }
        for (std::size_t slot = 0; sends && slot < case_.window; ++slot) {
            MPI_Isend(to_send(slot), layout_.count(), layout_.type(), partner, data_tag, MPI_COMM_WORLD,
                      request++);
        }
        MPI_Waitall(static_cast<int>(request - requests_.data()), requests_.data(), MPI_STATUSES_IGNORE);
        for (std::size_t slot = 0; receives && slot < case_.window; ++slot) {
            check(slot);
        }
    }

    void stream() {
        const bool two_way = case_.test->traffic == Traffic::two_way_stream;
        exchange_window(two_way || pair_.leads(), two_way || !pair_.leads());
        // A finished send may only be buffered. Without this the sender would time its own queue.
        if (pair_.leads()) {
            MPI_Recv(nullptr, 0, MPI_BYTE, pair_.partner(), acknowledgement_tag, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        } else {
            MPI_Send(nullptr, 0, MPI_BYTE, pair_.partner(), acknowledgement_tag, MPI_COMM_WORLD);
        }
    }

    [[nodiscard]] std::byte* incoming(std::size_t slot) const {
        return (incoming_ ? incoming_ : outgoing_)->data() + slot * extent_;
    }

    std::byte* to_send(std::size_t slot) {
        std::byte* start = outgoing_->data() + slot * extent_;
        if (verifier_) {
            layout_.visit(start, [&](std::span<std::byte> message) { verifier_->before_send(message); });
        }
        return start;
    }

    std::byte* to_receive(std::size_t slot) {
        if (verifier_) {
            layout_.visit(incoming(slot),
                          [&](std::span<std::byte> message) { verifier_->before_receive(message, slot); });
        }
        return incoming(slot);
    }

    void check(std::size_t slot) {
        if (verifier_) {
            layout_.visit(incoming(slot),
                          [&](std::span<std::byte> message) { verifier_->after_receive(message); });
        }
    }

    Case case_;
    Pair pair_;
    Layout layout_;
    std::size_t extent_;
    std::optional<Verifier> verifier_;
    std::optional<Mapping> outgoing_;
    std::optional<Mapping> incoming_; ///< Absent when one buffer serves both ways.
    std::vector<MPI_Request> requests_;
};

} // namespace

std::unique_ptr<Exchange> make_message_exchange(const Case& what, Pair pair, bool verify) {
    return std::make_unique<MessageExchange>(what, pair, verify);
}

} // namespace ibring::bench
