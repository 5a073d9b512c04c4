#include "tools/bench/exchange.hpp"

#include "ibring/error.hpp"

#include <fmt/format.h>

namespace ibring::bench {
namespace {

/// Differs between ranks and between exchanges, so no earlier message can pass for a later one.
std::uint64_t first_serial(int rank, std::uint64_t exchange) {
    return static_cast<std::uint64_t>(rank) * 1'000'000'000'000'037 + exchange * 1'000'000'007;
}

} // namespace

void report_corruption(const Case& what, const std::string& cause) {
    throw Error("", fmt::format("{}, in the test '{}'", cause, what.test->name),
                "run no jobs over this transport until the cause is known");
}

Verifier::Verifier(const Case& what, Pair pair) : case_(what), pair_(pair) {
    static std::uint64_t exchanges = 0; // Both partners make the same sequence of them.
    sent_ = first_serial(pair.rank, ++exchanges);
    received_ = first_serial(pair.partner(), exchanges);
}

void Verifier::after_receive(std::span<const std::byte> message) {
    if (const auto wrong = first_wrong_byte(message, received_++)) {
        report_corruption(case_, fmt::format("byte {} of a {}-byte message from rank {} is wrong", *wrong,
                                             case_.size, pair_.partner()));
    }
}

} // namespace ibring::bench
