// The one-sided tests. Each pair's leader works on its partner's window, and flushes after every operation.
#include "tools/bench/exchange.hpp"

#include <fmt/format.h>

#include <exception>

namespace ibring::bench {
namespace {

constexpr int turn_tag = 3;

class WindowExchange final : public Exchange {
public:
    WindowExchange(const Case& what, Pair pair, bool verify)
        : case_(what), pair_(pair), exposed_(what.size), local_(what.size) {
        if (verify) {
            verifier_.emplace(what, pair);
        }
        MPI_Win_create(exposed_.data(), static_cast<MPI_Aint>(what.size), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &window_);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, window_);
    }
    WindowExchange(const WindowExchange&) = delete;
    WindowExchange& operator=(const WindowExchange&) = delete;

    ~WindowExchange() override {
        // Freeing waits for every rank. One that has met an error is on its way to MPI_Abort instead.
        if (std::uncaught_exceptions() == 0) {
            MPI_Win_unlock_all(window_);
            MPI_Win_free(&window_);
        }
    }

    void run(std::span<double> rounds) override {
        Stopwatch clock;
        for (double& round : rounds) {
            if (verifier_ && case_.test->traffic != Traffic::atomic) {
                verified_transfer();
            } else if (pair_.leads()) {
                operate();
            }
            round = clock.lap();
        }
        meet(); // The target waits inside MPI, as some transports need.
    }

private:
    void operate() {
        const int count = static_cast<int>(case_.size);
        const int target = pair_.partner();
        const std::uint64_t one = 1;
        std::uint64_t before = 0;
        if (case_.test->traffic == Traffic::put) {
            MPI_Put(local_.data(), count, MPI_BYTE, target, 0, count, MPI_BYTE, window_);
        } else if (case_.test->traffic == Traffic::get) {
            MPI_Get(local_.data(), count, MPI_BYTE, target, 0, count, MPI_BYTE, window_);
        } else {
            MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, target, 0, MPI_SUM, window_);
        }
        MPI_Win_flush(target, window_);
        if (verifier_ && case_.test->traffic == Traffic::atomic && before != additions_) {
            report_corruption(case_, fmt::format("a counter on rank {} held {} after {} additions", target,
                                                 before, additions_));
        }
        ++additions_;
    }

    void verified_transfer() {
        const bool is_source = pair_.leads() == (case_.test->traffic == Traffic::put);
        const std::span<std::byte> bytes((pair_.leads() ? local_ : exposed_).data(), case_.size);
        is_source ? verifier_->before_send(bytes) : verifier_->before_receive(bytes);
        meet();
        if (pair_.leads()) {
            operate();
        }
        meet();
        if (!is_source) {
            verifier_->after_receive(bytes);
        }
    }

    void meet() {
        MPI_Win_sync(window_);
        MPI_Sendrecv(nullptr, 0, MPI_BYTE, pair_.partner(), turn_tag, nullptr, 0, MPI_BYTE, pair_.partner(),
                     turn_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Win_sync(window_);
    }

    Case case_;
    Pair pair_;
    Mapping exposed_;
    Mapping local_;
    MPI_Win window_ = MPI_WIN_NULL;
    std::optional<Verifier> verifier_;
    std::uint64_t additions_ = 0;
};

} // namespace

std::unique_ptr<Exchange> make_window_exchange(const Case& what, Pair pair, bool verify) {
    return std::make_unique<WindowExchange>(what, pair, verify);
}

} // namespace ibring::bench
