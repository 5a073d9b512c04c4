// How a receiver gets a message out of the sender's GPU, which no adapter can read. It asks for a piece; the
// sender copies that to the host, puts it where it was asked to, and answers.
#pragma once

#include "mca/module.hpp"

#include <cstring>
#include <limits>

namespace ibring::mca {

/// No region has more bytes pinned than its length, so this `Handle::pinned_length` marks a send buffer in
/// GPU memory.
inline constexpr std::uint64_t in_gpu = std::numeric_limits<std::uint64_t>::max();

// Open MPI sets 16 tags aside for BTLs, and its own take the first four.

/// The handle of `sink` follows.
struct PullRequest {
    static constexpr mca_btl_base_tag_t tag = MCA_BTL_TAG_BTL + 14;
    std::uint64_t piece;  ///< Comes back in the answer.
    std::uint64_t source; ///< `Handle::offer` of the send buffer.
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t sink;
};

struct PullAnswer {
    static constexpr mca_btl_base_tag_t tag = MCA_BTL_TAG_BTL + 15;
    std::uint64_t piece;
    std::uint64_t delivered; ///< 0 if the send no longer exists.
};

/// The caller does not hold the module's lock.
template <typename PullMessage>
void send_pull_message(Btl& btl, Endpoint* to, const PullMessage& message, Bytes tail = {}) {
    mca_btl_base_descriptor_t* descriptor = btl.btl_alloc(
        &btl, to, MCA_BTL_NO_ORDER, sizeof message + tail.size(), MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    auto* bytes = static_cast<std::byte*>(descriptor->des_segments->seg_addr.pval);
    std::memcpy(bytes, &message, sizeof message);
    std::ranges::copy(tail, bytes + sizeof message);
    btl.btl_send(&btl, to, descriptor, PullMessage::tag);
}

} // namespace ibring::mca
