// When a rank looks for memory that its free lists no longer need.
#pragma once

#include "ibring/fabric.hpp"

#include <algorithm>
#include <optional>

namespace ibring {

/// Once a second. While the lists of other ranks on the host grow, it hurries, so that its idle chunks pass
/// to them. It hurries half as much each time that it then has to grow again, so a program with phases soon
/// keeps what it has.
class ReviewPace {
public:
    static constexpr Time usual_period = std::chrono::seconds(1);

    /// Takes the running counts of growths.
    void observe(Time now, std::uint64_t own, std::uint64_t elsewhere) {
        if (own != own_growths_ && now < regret_until_) {
            hurried_period_ = std::min(2 * hurried_period_, usual_period);
            regret_until_ = {};
        }
        if (elsewhere != growths_elsewhere_) {
            hurry_until_ = now + usual_period;
        }
        is_hurried_ = now < hurry_until_;
        own_growths_ = own;
        growths_elsewhere_ = elsewhere;
    }

    [[nodiscard]] bool is_hurried() const { return is_hurried_; }
    [[nodiscard]] Time next_review() const {
        return last_review_ ? *last_review_ + (is_hurried_ ? hurried_period_ : usual_period) : Time{};
    }

    void note_review(Time now, bool has_shrunk) {
        last_review_ = now;
        if (is_hurried_ && has_shrunk) {
            regret_until_ = now + usual_period;
        }
    }

private:
    std::optional<Time> last_review_;
    Time hurried_period_ = std::chrono::milliseconds(20);
    Time hurry_until_{};
    Time regret_until_{};
    bool is_hurried_ = false;
    std::uint64_t own_growths_ = 0;
    std::uint64_t growths_elsewhere_ = 0;
};

} // namespace ibring
