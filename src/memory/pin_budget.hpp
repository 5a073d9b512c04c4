// A rank's account of pinned bytes.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/registration.hpp"
#include "memory/pin.hpp"
#include "memory/pool/anonymous_pages.hpp"
#include "memory/registration_cost.hpp"

namespace ibring {

class PinAccount;

/// Charges as the kernel does: whole pages, once for each device, and again for each overlap.
class PinBudget {
public:
    enum class Spender { transport, user };

    /// While it lives, the budget holds as much of the host's as a charge needs and the host can spare.
    class Request {
    public:
        Request(PinBudget& budget, std::size_t charge, Spender spender);
        Request(const Request&) = delete;
        Request& operator=(const Request&) = delete;
        ~Request();

        /// How much would have to be released before the charge fits.
        [[nodiscard]] std::size_t shortfall() const;

    private:
        PinBudget& budget_;
        std::size_t wanted_;
    };

    /// With a `host`, that decides what may be pinned, and `limit` is only this rank's share.
    PinBudget(Registrar& registrar, Counters& counters, RegistrationTimer& timer, std::size_t limit,
              PinAccount* host)
        : registrar_(registrar), counters_(counters), timer_(timer), limit_(limit), host_(host) {}
    PinBudget(const PinBudget&) = delete;
    PinBudget& operator=(const PinBudget&) = delete;
    ~PinBudget() { counters_.pinned_bytes -= pinned_; }

    [[nodiscard]] std::size_t limit() const { return limit_; }
    /// The most that may be pinned without a further request.
    [[nodiscard]] std::size_t allowance() const;
    [[nodiscard]] std::size_t pinned() const { return pinned_; }
    /// What the user's memory must leave free, so that the transport's own lists can always grow a little.
    [[nodiscard]] std::size_t reserve(Spender spender) const;

    [[nodiscard]] std::size_t charge_for(AddressRange range, RailSet rails) const;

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
    PinAccount* host_;
    std::size_t pinned_ = 0;
    bool has_request_ = false;
};

} // namespace ibring
