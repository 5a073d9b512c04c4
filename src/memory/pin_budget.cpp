#include "memory/pin_budget.hpp"

#include "ibring/settings.hpp"
#include "memory/host/pin_account.hpp"

#include <algorithm>

namespace ibring {
namespace {

/// More than any address space, and small enough that sums of a few cannot wrap.
constexpr std::size_t absurd_length = SIZE_MAX / 32;

} // namespace

class PinBudget::Charged final : public Pinned {
public:
    Charged(PinBudget& budget, const Registration& made, std::size_t charge, AnonymousPages pages)
        : budget_(budget), charge_(charge), pages_(std::move(pages)) {
        registration = made;
        budget_.add(charge_);
        ++budget_.counters_.registrations;
    }

    ~Charged() override {
        const std::size_t length = AddressRange::of(registration.base, registration.length).pages().size();
        const std::size_t devices = charge_ / std::max<std::size_t>(length, 1);
        budget_.timer_.time(budget_.timer_.deregistering, length, devices, [this] {
            budget_.registrar_.deregister(registration);
            return 0;
        });
        budget_.refund(charge_);
        ++budget_.counters_.deregistrations;
    }

private:
    PinBudget& budget_;
    std::size_t charge_;
    AnonymousPages pages_;
};

PinBudget::Request::Request(PinBudget& budget, std::size_t charge, Spender spender)
    : budget_(budget), wanted_(charge + budget.reserve(spender)) {
    budget_.has_request_ = true;
    if (budget_.host_ != nullptr) {
        budget_.host_->raise(budget_.pinned_ + wanted_);
    }
}

PinBudget::Request::~Request() {
    budget_.has_request_ = false;
    if (budget_.host_ != nullptr) {
        budget_.host_->settle();
    }
}

std::size_t PinBudget::Request::shortfall() const {
    const std::size_t needed = budget_.pinned_ + wanted_;
    return needed - std::min(needed, budget_.allowance());
}

std::size_t PinBudget::allowance() const {
    return host_ != nullptr ? std::min(host_->granted(), host_->ceiling()) : limit_;
}

std::size_t PinBudget::reserve(Spender spender) const {
    return spender == Spender::user ? std::min(limit_ / 4, mib) : 0;
}

std::size_t PinBudget::charge_for(AddressRange range, RailSet rails) const {
    return std::min(range.pages().size(), absurd_length) * registrar_.charges_per_page(rails);
}

void PinBudget::add(std::size_t charge) {
    pinned_ += charge;
    counters_.pinned_bytes += charge;
    counters_.pinned_peak = std::max(counters_.pinned_peak, counters_.pinned_bytes);
    if (host_ != nullptr) {
        host_->record(pinned_);
    }
}

void PinBudget::refund(std::size_t charge) {
    pinned_ -= charge;
    counters_.pinned_bytes -= charge;
    if (host_ == nullptr) {
        return;
    }
    host_->record(pinned_);
    if (!has_request_) { // Otherwise this refund makes room for it.
        host_->settle();
    }
}

Pin PinBudget::adopt(const Registration& registration, std::size_t charge, AnonymousPages pages) {
    return Pin(std::make_unique<Charged>(*this, registration, charge, std::move(pages)));
}

} // namespace ibring
