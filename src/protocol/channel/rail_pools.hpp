// What all who send on one rail share: pinned free lists, and room in the completion queue.
#pragma once

#include "protocol/channel/channel.hpp"
#include "protocol/context.hpp"

namespace ibring {

/// Every request that could still produce a completion is counted, unsignalled ones too: a failure
/// completes them all. That is why the completion queue cannot overrun.
class CompletionRoom {
public:
    explicit CompletionRoom(std::uint32_t entries) : free_(entries), scarce_(entries / 2) {}

    [[nodiscard]] bool exceeds(std::uint32_t reserve) const { return free_ > reserve; }
    /// Every request is signalled then, so that unsignalled ones on quiet links cannot hold all the room.
    [[nodiscard]] bool is_scarce() const { return free_ <= scarce_; }
    [[nodiscard]] bool is_getting_scarce() const { return free_ <= scarce_ + scarce_ / 2; }

    void take() {
        assert(free_ > 0);
        --free_;
    }
    void give_back(std::uint32_t entries) { free_ += entries; }

private:
    std::uint32_t free_;
    std::uint32_t scarce_;
};

/// Memory for one record on its way to a receive queue.
class SendBuffer {
public:
    static constexpr std::size_t small_size = 256;

    /// What the device may go on reading after the post. Empty for a record that goes inline.
    struct Pinned {
        Lease lease;
        Pin pin;
    };

    SendBuffer() {} // NOLINT(modernize-use-equals-default): leaves the bytes uninitialised

    /// Lays out the record, and shares the buffer with `copy` if the list can spare it.
    Buffer fill(Bytes header, const Payload& payload, SentCopy& copy);
    [[nodiscard]] bool is_inline() const { return !pinned_.lease && !pinned_.pin; }
    Pinned take_pinned() { return std::move(pinned_); }

private:
    friend class RailPools;
    Pinned pinned_;
    std::array<std::byte, small_size> inline_bytes_;
};

class RailPools {
public:
    static constexpr std::size_t mailbox_size = 128;
    static constexpr std::size_t staging_size = 32 * kib;

    /// Throws Error, with the amount needed, unless the pin budget has room for every rail's minimum.
    static void check_budget(const Context& context);
    /// The most datagram buffers that a rail posts.
    static std::size_t most_datagram_receives(const Context& context);

    /// Throws Error.
    RailPools(Context& context, Rail rail);

    [[nodiscard]] Rail rail() const { return rail_; }
    CompletionRoom& room() { return room_; }
    FreeList& receives() { return receives_; }
    FreeList& datagram_receives() { return datagram_receives_; }

    Lease lease_mailbox() { return Lease(mailboxes_); }
    /// For the result of an atomic.
    Lease lease_small() { return Lease(small_.list); }
    /// For a transfer whose local bytes are copied.
    Lease lease_staging() { return Lease(staging_); }
    [[nodiscard]] bool has_staging() const { return staging_.size() != 0; }

    /// `may_pin` lets a sender that holds no buffer pin one of its own, once the list has been empty for
    /// long.
    Blocked provide(SendBuffer& buffer, std::size_t length, std::size_t max_inline, bool may_pin);

    /// For links with a receive queue of their own: completion-queue entries for it.
    [[nodiscard]] std::size_t receive_room() const { return receive_room_; }
    void take_receive_room(std::size_t entries) { receive_room_ -= entries; }
    void return_receive_room(std::size_t entries) { receive_room_ += entries; }

    /// Whether someone who waits for this could now go on.
    [[nodiscard]] bool has(Resource resource) const;

    /// Gives back the chunks of lists that nobody has drawn on since the last call.
    void trim();

private:
    struct SendList {
        FreeList list;
        std::optional<Time> empty_since;
        bool used = false;
    };

    Blocked provide_pinned(SendBuffer& buffer, std::size_t length, bool may_pin);

    Context& context_;
    Rail rail_;
    FreeList mailboxes_;
    SendList small_;
    SendList large_;
    FreeList staging_;
    FreeList receives_;
    FreeList datagram_receives_;
    std::size_t receive_room_;
    CompletionRoom room_;
};

} // namespace ibring
