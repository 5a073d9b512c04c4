// How long this device takes to register memory, learnt from the registrations that are made anyway.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace ibring {

struct LinearCost {
    double fixed_ns = 0;
    double ns_per_byte = 0;

    [[nodiscard]] double ns(std::size_t length) const {
        return fixed_ns + ns_per_byte * static_cast<double>(length);
    }
};

/// Fits a line to timed calls. Page faults and preemption only ever add time, so it goes by the quickest
/// of the latest calls in each class of size.
class CostEstimate {
public:
    /// `assumed` stands until there are samples, and its slope until there are samples far enough apart.
    explicit CostEstimate(LinearCost assumed) : cost_(assumed) {}

    void add(std::size_t length, double ns);

    [[nodiscard]] const LinearCost& cost() const { return cost_; }

private:
    struct Sample {
        double length = 0;
        double ns = 0;
    };

    struct SizeClass {
        std::array<Sample, 8> latest{};
        std::uint64_t count = 0;
        Sample quickest;
    };

    void fit();

    std::array<SizeClass, 16> classes_{}; ///< By powers of two, from a page of 4 KiB.
    LinearCost cost_;
};

/// Times a registrar's calls. Costs are for one device.
struct RegistrationTimer {
    /// Null takes no time, and so keeps a simulation repeatable.
    using Clock = std::chrono::steady_clock::time_point (*)();

    /// UCX's estimate for an InfiniBand adapter, and half of it to deregister.
    CostEstimate registering{{16'000, 0.06}};
    CostEstimate deregistering{{8'000, 0.03}};
    Clock clock = nullptr;

    /// `call` works on `devices` devices, and returns 0 if it succeeds.
    template <typename Call>
    int time(CostEstimate& estimate, std::size_t length, std::size_t devices, Call call) {
        if (clock == nullptr || devices == 0) {
            return call();
        }
        const auto start = clock();
        const int code = call();
        const std::chrono::duration<double, std::nano> taken = clock() - start;
        if (code == 0) {
            estimate.add(length, taken.count() / static_cast<double>(devices));
        }
        return code;
    }
};

} // namespace ibring
