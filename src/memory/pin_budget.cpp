#include "memory/pin_budget.hpp"

#include "ibring/settings.hpp"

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

std::size_t PinBudget::reserve(Spender spender) const {
    return spender == Spender::user ? std::min(limit_ / 4, mib) : 0;
}

std::size_t PinBudget::charge_for(AddressRange range, RailSet rails) const {
    return std::min(range.pages().size(), absurd_length) * registrar_.charges_per_page(rails);
}

std::size_t PinBudget::shortfall(std::size_t charge, Spender spender) const {
    const std::size_t needed = pinned_ + charge + reserve(spender);
    return needed > limit_ ? needed - limit_ : 0;
}

void PinBudget::add(std::size_t charge) {
    pinned_ += charge;
    counters_.pinned_bytes += charge;
    counters_.pinned_peak = std::max(counters_.pinned_peak, counters_.pinned_bytes);
}

void PinBudget::refund(std::size_t charge) {
    pinned_ -= charge;
    counters_.pinned_bytes -= charge;
}

Pin PinBudget::adopt(const Registration& registration, std::size_t charge, AnonymousPages pages) {
    return Pin(std::make_unique<Charged>(*this, registration, charge, std::move(pages)));
}

} // namespace ibring
