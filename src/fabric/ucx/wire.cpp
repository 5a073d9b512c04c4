#include "fabric/ucx/wire.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::ucx {
namespace {

constexpr std::byte address_mark{'U'};

struct [[gnu::packed]] AddressHead {
    std::byte mark;
    std::uint64_t pid, pid_space, token, token_at;
    std::uint8_t key_size;
    std::uint32_t body_size;
};

struct [[gnu::packed]] KeyHead {
    std::uint64_t base, length;
    Access access;
    std::uint8_t allocated;
    std::uint8_t body_size;
};

using Checksum = std::uint32_t;
static_assert(max_key_size <= UINT8_MAX);

/// FNV-1a.
Checksum checksum(Bytes bytes) {
    Checksum sum = 2166136261U;
    for (const std::byte byte : bytes) {
        sum = (sum ^ std::to_integer<Checksum>(byte)) * 16777619U;
    }
    return sum;
}

// A frame is a head, a body, and the checksum of both.
template <typename Head>
std::size_t frame_size(std::size_t body_size) {
    return sizeof(Head) + body_size + sizeof(Checksum);
}

template <typename Head>
void write_frame(Head head, Bytes body, std::byte* out) {
    head.body_size = static_cast<decltype(head.body_size)>(body.size());
    std::memcpy(out, &head, sizeof head);
    std::byte* end = std::copy(body.begin(), body.end(), out + sizeof head);
    const Checksum sum = checksum({out, end});
    std::memcpy(end, &sum, sizeof sum);
}

/// Gives the body.
template <typename Head>
std::optional<Bytes> read_frame(Bytes bytes, Head& head) {
    if (bytes.size() < sizeof head) {
        return std::nullopt;
    }
    std::memcpy(&head, bytes.data(), sizeof head);
    if (head.body_size == 0 || bytes.size() < frame_size<Head>(head.body_size)) {
        return std::nullopt;
    }
    const Bytes covered = bytes.first(sizeof head + head.body_size);
    Checksum sum = 0;
    std::memcpy(&sum, covered.data() + covered.size(), sizeof sum);
    return sum == checksum(covered) ? std::optional(covered.subspan(sizeof head)) : std::nullopt;
}

} // namespace

bool is_ucx_address(Bytes bytes) {
    return !bytes.empty() && bytes.front() == address_mark;
}

std::vector<std::byte> encode(const Address& address) {
    std::vector<std::byte> bytes(frame_size<AddressHead>(address.worker.size()));
    const Process& process = address.process;
    write_frame(AddressHead{address_mark, process.pid, process.pid_space, process.token, process.token_at,
                            static_cast<std::uint8_t>(address.key_size)},
                address.worker, bytes.data());
    return bytes;
}

std::optional<Address> decode_address(Bytes bytes) {
    AddressHead head{};
    const auto body = read_frame(bytes, head);
    if (!body || head.mark != address_mark) {
        return std::nullopt;
    }
    return Address{{head.pid, head.pid_space, head.token, head.token_at}, head.key_size, *body};
}

std::size_t encoded_size(const Key& key) {
    return frame_size<KeyHead>(key.packed.size());
}

void encode(const Key& key, RemoteKey& out) {
    out = {};
    write_frame(KeyHead{key.window.base, key.window.length, key.window.access, key.allocated}, key.packed,
                out.data());
}

std::optional<Key> decode_key(Bytes bytes) {
    KeyHead head{};
    const auto body = bytes.size() <= max_key_size ? read_frame(bytes, head) : std::nullopt;
    if (!body) {
        return std::nullopt;
    }
    return Key{{head.base, head.length, head.access}, head.allocated != 0, *body};
}

} // namespace ibring::ucx
