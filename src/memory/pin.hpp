// A claim on registered memory.
#pragma once

#include "ibring/registration.hpp"

#include <memory>
#include <utility>

namespace ibring {

/// A registration on the heap, which its last pin deletes.
class Pinned {
public:
    Pinned() = default;
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;
    virtual ~Pinned() = default;

    Registration registration;

private:
    friend class Pin;
    std::size_t pins_ = 0;
};

/// Keeps a registration alive. It must not outlive the PinnedMemory that gave it out.
class Pin {
public:
    Pin() = default;
    explicit Pin(std::unique_ptr<Pinned> pinned) : Pin(*pinned.release()) {}
    Pin(Pin&& other) noexcept : pinned_(std::exchange(other.pinned_, nullptr)) {}
    Pin& operator=(Pin&& other) noexcept {
        Pin old(std::move(other));
        std::swap(pinned_, old.pinned_);
        return *this;
    }
    ~Pin() { reset(); }

    explicit operator bool() const { return pinned_ != nullptr; }

    /// Stays at one address while any pin holds it. It may cover more than the bytes that were asked for.
    [[nodiscard]] const Registration& registration() const { return pinned_->registration; }

    /// Another pin on the same registration.
    [[nodiscard]] Pin share() const { return pinned_ != nullptr ? Pin(*pinned_) : Pin(); }

    [[nodiscard]] bool is_shared() const { return pinned_ != nullptr && pinned_->pins_ > 1; }

    void reset() noexcept {
        Pinned* const pinned = std::exchange(pinned_, nullptr);
        if (pinned != nullptr && --pinned->pins_ == 0) {
            delete pinned;
        }
    }

private:
    explicit Pin(Pinned& pinned) : pinned_(&pinned) { ++pinned.pins_; }

    Pinned* pinned_ = nullptr;
};

} // namespace ibring
