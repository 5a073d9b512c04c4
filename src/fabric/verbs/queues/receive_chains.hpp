// Turns the protocol's receives into work requests.
#pragma once

#include "fabric/verbs/handles.hpp"
#include "ibring/fabric.hpp"

#include <algorithm>

namespace ibring::verbs {

/// Chains the receives, a few at a time, and gives each chain to `post`. Returns 0 or an errno value.
int post_chains(Rail rail, std::span<const Receive> receives, auto post) {
    constexpr std::size_t longest = 16;
    std::array<ibv_sge, longest> pieces;
    std::array<ibv_recv_wr, longest> requests;
    while (!receives.empty()) {
        const std::size_t count = std::min(receives.size(), longest);
        for (std::size_t i = 0; i < count; ++i) {
            const Buffer& buffer = receives[i].buffer;

            pieces[i] = {reinterpret_cast<std::uintptr_t>(buffer.data), buffer.length,
                         buffer.length != 0 ? buffer.registration->local_keys[rail] : 0};
            requests[i] = {receives[i].id, i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
        }
        ibv_recv_wr* refused = nullptr;
        if (const int error = post(requests.data(), &refused)) {
            return error;
        }
        receives = receives.subspan(count);
    }
    return 0;
}

} // namespace ibring::verbs
