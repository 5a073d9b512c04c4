// The one account of pinned bytes.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/registration.hpp"
#include "memory/pin.hpp"
#include "memory/pool/anonymous_pages.hpp"
#include "memory/registration_cost.hpp"

namespace ibring {

/// Charges as the kernel does: whole pages, once for each device, and again for each overlap.
class PinBudget {
public:
    enum class Spender { transport, user };

    PinBudget(Registrar& registrar, Counters& counters, RegistrationTimer& timer, std::size_t limit)
        : registrar_(registrar), counters_(counters), timer_(timer), limit_(limit) {}
    PinBudget(const PinBudget&) = delete;
    PinBudget& operator=(const PinBudget&) = delete;
    ~PinBudget() { counters_.pinned_bytes -= pinned_; }

    [[nodiscard]] std::size_t limit() const { return limit_; }
    [[nodiscard]] std::size_t pinned() const { return pinned_; }
    /// What the user's memory must leave free, so that the transport's own lists can always grow a little.
    [[nodiscard]] std::size_t reserve(Spender spender) const;

    [[nodiscard]] std::size_t charge_for(AddressRange range, RailSet rails) const;
    /// How much would have to be released before `charge` fits.
    [[nodiscard]] std::size_t shortfall(std::size_t charge, Spender spender) const;

    void add(std::size_t charge);
    void refund(std::size_t charge);

    /// Takes over a registration that has just been made, and the pages under it if they are ours.
    /// The last pin deregisters, refunds and unmaps.
    Pin adopt(const Registration& registration, std::size_t charge, AnonymousPages pages);

private:
    class Charged;

    Registrar& registrar_;
    Counters& counters_;
    RegistrationTimer& timer_;
    std::size_t limit_;
    std::size_t pinned_ = 0;
};

} // namespace ibring
