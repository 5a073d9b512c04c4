#pragma once

#include "fabric/ucx/wire.hpp"

#include <memory>

struct ucp_rkey;

namespace ibring::ucx {

/// A peer's key, ready for one link. With neither `mapping` nor `key`, cross-memory attach reaches it.
struct Target {
    Window window;
    std::byte* mapping = nullptr;  ///< Where `window.base` lies in this address space.
    std::shared_ptr<ucp_rkey> key; ///< Requests share it, so a Target may go before they end.

    /// True when this process copies the bytes itself, and the owner takes no part.
    [[nodiscard]] bool direct() const { return mapping != nullptr || key == nullptr; }
    [[nodiscard]] std::byte* at(std::uint64_t address) const { return mapping + (address - window.base); }
};

} // namespace ibring::ucx
