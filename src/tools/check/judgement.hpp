// From measurements to the host, port or pair that is to blame.
#pragma once

#include "tools/check/results.hpp"

namespace ibring::check {

/// What a rail's good paths achieve, and so what is wrong with the others.
class Yardstick {
public:
    struct Usual {
        double gbits = 0;
        double latency_us = 0;
    };

    Yardstick(const std::vector<Measurement>& measurements, const Criteria& criteria);

    [[nodiscard]] const std::map<std::string, Usual>& rails() const { return rails_; }

    /// Empty for a good path.
    [[nodiscard]] std::string complaint(const Measurement& path) const;

private:
    Criteria criteria_;
    std::map<std::string, Usual> rails_;
};

struct Finding {
    enum class Kind { host, port, pair, rail };
    Kind kind = Kind::host;
    std::string host;    ///< Empty for a rail.
    std::string port;    ///< Empty for a host. A rail's name for a rail.
    std::string subject; ///< In words: "node3 mlx5_0:1".
    std::string what;
    bool is_fault = true; ///< Otherwise it is worth knowing, and no more.
};

struct Verdict {
    Yardstick yardstick;
    std::vector<Finding> findings; ///< Faults first.

    /// The hosts, ports, pairs and rails at fault, each counted once.
    [[nodiscard]] std::size_t faults() const;
};

Verdict judge(const Results& results, const Criteria& criteria);

/// The value with this fraction of the others below it, or 0 if there are none.
double quantile(std::vector<double> values, double fraction);

} // namespace ibring::check
