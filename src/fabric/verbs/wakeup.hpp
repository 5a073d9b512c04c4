// One descriptor on which a thread can sleep until the fabric has something for it.
#pragma once

#include "fabric/verbs/connect/handover.hpp"
#include "fabric/verbs/queues/hardware.hpp"

namespace ibring::verbs {

class Wakeup {
public:
    /// Throws Error.
    Wakeup(const Hardware& hardware, Handover& handover);

    [[nodiscard]] int descriptor() const { return epoll_.get(); }
    /// Consumes earlier wake-ups. The descriptor becomes readable at the next completion or news.
    void arm();

private:
    void watch(int descriptor, std::uint32_t source);
    void consume(const LocalPort& rail);

    const Hardware& hardware_;
    Handover& handover_;
    OwnedDescriptor epoll_;
};

} // namespace ibring::verbs
