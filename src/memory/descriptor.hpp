// An owned file descriptor.
#pragma once

#include <unistd.h>

namespace ibring {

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
