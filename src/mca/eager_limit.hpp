// The size up to which ob1 sends a message eagerly.
//
// A lone medium message is quickest copied, since that saves a round trip. In a batch the round trips
// overlap, and the copies at both ends take the time. ob1 reads the limit anew for every send, so the first
// medium message lowers it, and it is raised again when the program waits with that one alone sent.
#pragma once

#include "mca/job.hpp"
#include "mca/opal.hpp"

#include <algorithm>
#include <utility>

namespace ibring::mca {

class EagerLimit {
public:
    EagerLimit(Btl& btl, const Job& job)
        : btl_(btl), for_lone_(job.settings.eager_limit),
          // Whoever sets the limit may have a program that needs it.
          for_batch_(job.given.contains("eager_limit") ? for_lone_ : fragment_size()) {
        btl.btl_eager_limit = for_lone_;
        btl.btl_max_send_size = btl.btl_rndv_eager_limit = fragment_size();
    }

    /// A message of this length is leaving, eagerly or not.
    void note_message(std::size_t length) {
        if (length > for_batch_ && length <= for_lone_ &&
            !opal_using_threads()) { // They would be reading it.
            btl_.btl_eager_limit = for_batch_;
            ++batch_;
        }
    }
    void note_waiting() {
        if (batch_ != 0 && std::exchange(batch_, 0) == 1) {
            btl_.btl_eager_limit = for_lone_;
        }
    }

private:
    /// Scattered data is packed and unpacked a fragment at a time, and shorter ones overlap better.
    [[nodiscard]] std::size_t fragment_size() const { return std::min(for_lone_, 28 * kib); }

    Btl& btl_;
    std::size_t for_lone_;
    std::size_t for_batch_;
    std::size_t batch_ = 0; ///< Medium messages since the program last waited.
};

} // namespace ibring::mca
