// Addresses and keys as they travel. UCX parses its own without bounds, so ours carry a checksum.
#pragma once

#include "fabric/ucx/process.hpp"
#include "ibring/fabric.hpp"

namespace ibring::ucx {

/// The ids of the active messages. Each has the header named here, which starts with the sender.
enum MessageId : unsigned {
    hello_message,   ///< HelloHeader. The first on a link, from an end that asked for it: that end's address.
    data_message,    ///< DataHeader. A send, or a short write.
    receipt_message, ///< Receipt, and no bytes.
};

struct HelloHeader {
    PeerId sender;
};

struct DataHeader {
    PeerId sender;
    std::uint64_t sequence; ///< From 0, on each link and in each direction.
    std::uint64_t address;  ///< Where a write goes. 0: a send.
};

/// Both counts only grow, so receipts may arrive in any order.
struct Receipt {
    PeerId sender;
    std::uint64_t wanted;  ///< The sender waits to hear that this many of its messages have been handled.
    std::uint64_t handled; ///< It has handled this many of the receiver's.
};

struct Address {
    Process process;
    std::uint64_t key_size = 0;
    Bytes worker; ///< UCP's own.
};

[[nodiscard]] bool is_ucx_address(Bytes bytes);
[[nodiscard]] std::vector<std::byte> encode(const Address& address);
/// The result points into `bytes`.
[[nodiscard]] std::optional<Address> decode_address(Bytes bytes);

/// What a key opens. Only an adapter checks this by itself.
struct Window {
    std::uint64_t base = 0;
    std::uint64_t length = 0;
    Access access = Access::local_read;

    [[nodiscard]] bool admits(std::uint64_t address, std::uint64_t size, Access wanted) const {
        return allows(access, wanted) && address >= base && size <= length && address - base <= length - size;
    }
};

struct Key {
    Window window;
    bool allocated = false; ///< By UCX, so that a peer on the same host may be able to map it.
    Bytes packed;           ///< UCP's own.
};

/// The bytes that `encode` needs.
[[nodiscard]] std::size_t encoded_size(const Key& key);
void encode(const Key& key, RemoteKey& out);
/// The result points into `bytes`.
[[nodiscard]] std::optional<Key> decode_key(Bytes bytes);

} // namespace ibring::ucx
