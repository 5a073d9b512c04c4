// Owners for C libraries' objects and for file descriptors.
#pragma once

#include <unistd.h>

#include <memory>

namespace ibring {

template <auto destroy>
struct Destroyer {
    void operator()(auto* object) const { destroy(object); }
};

/// Frees its object with `destroy`, and ignores the result.
template <typename T, auto destroy>
using Owned = std::unique_ptr<T, Destroyer<destroy>>;

class OwnedDescriptor {
public:
    /// A negative number means none.
    explicit OwnedDescriptor(int number) : number_(number) {}
    OwnedDescriptor(const OwnedDescriptor&) = delete;
    OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
    ~OwnedDescriptor() {
        if (number_ >= 0) {
            close(number_);
        }
    }

    [[nodiscard]] int get() const { return number_; }

private:
    int number_;
};

} // namespace ibring
