// The only source of chance. It uses none of the standard distributions, whose output varies by library.
#pragma once

#include "ibring/fabric.hpp"

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>

namespace ibring::sim {

/// SplitMix64. Draw at most once in an expression whose order of evaluation the compiler chooses.
class Random {
public:
    explicit Random(std::uint64_t seed) : state_(seed) { state_ = next(); }

    std::uint64_t next() {
        std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
        z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
        return z ^ (z >> 31);
    }

    std::uint64_t below(std::uint64_t bound) { return bound == 0 ? 0 : next() % bound; }
    std::uint64_t between(std::uint64_t low, std::uint64_t high) { return low + below(high - low + 1); }
    /// Never true for 0.
    bool one_in(std::uint64_t n) { return n != 0 && below(n) == 0; }

    /// Up to `most`, with each order of magnitude about as likely as the next.
    std::uint64_t skewed(std::uint64_t most) {
        const std::uint64_t bits = between(0, std::bit_width(most));
        return below(std::min(most, (std::uint64_t{1} << bits) - 1) + 1);
    }
    Time skewed(Time most) { return Time(skewed(static_cast<std::uint64_t>(most.count()))); }
    Time up_to(Time most) { return Time(below(static_cast<std::uint64_t>(most.count()) + 1)); }

    template <typename T = std::size_t>
    T pick(std::initializer_list<std::type_identity_t<T>> choices) {
        return choices.begin()[below(choices.size())];
    }

    template <typename T>
    void shuffle(std::span<T> items) {
        for (std::size_t left = items.size(); left > 1; --left) {
            std::swap(items[left - 1], items[below(left)]);
        }
    }

private:
    std::uint64_t state_;
};

} // namespace ibring::sim
