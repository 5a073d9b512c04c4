// A link's mailbox: a few pinned bytes that the peer overwrites with its latest acknowledgements and credits.
// An update takes no receive buffer and no ring space, so it can never wait for the credit that it carries.
#pragma once

#include "protocol/channel/rail_pools.hpp"
#include "wire/digest.hpp"
#include "wire/records.hpp"

#include <cstddef>
#include <optional>

namespace ibring {

class Mailbox {
public:
    Mailbox(Lease slot, std::uint64_t salt) : slot_(std::move(slot)), salt_(salt) {
        std::memset(slot_.data(), 0, RailPools::mailbox_size);
    }

    [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(slot_.data()); }
    [[nodiscard]] std::uint64_t salt() const { return salt_; }
    [[nodiscard]] const RemoteKey& key() const { return slot_.registration()->remote_key; }

    [[nodiscard]] bool has_changed() const { return load(3) != last_check_; }

    /// A report that is new and has landed whole.
    std::optional<wire::Report> read() {
        if (!has_changed()) {
            return std::nullopt;
        }
        const auto report = std::bit_cast<wire::Report>(std::array{load(0), load(1), load(2), load(3)});
        if (report.check != check(report, salt_)) {
            return std::nullopt;
        }
        acquire_fence();
        last_check_ = report.check;
        return report;
    }

    /// Stages a report for the peer's mailbox. If the device is still reading the one before, that one
    /// arrives torn and is ignored; this one follows it.
    Buffer stage(wire::Report report, std::uint64_t peer_salt) {
        report.check = check(report, peer_salt);
        std::memcpy(slot_.data() + outgoing, &report, sizeof report);
        return {slot_.data() + outgoing, sizeof report, slot_.registration()};
    }

    /// The target of reads that only prove that earlier writes have landed.
    [[nodiscard]] Buffer scratch() const {
        return {slot_.data() + outgoing + sizeof(wire::Report), 1, slot_.registration()};
    }

    static std::uint64_t check(const wire::Report& report, std::uint64_t salt) {
        return digest(&report, offsetof(wire::Report, check)) ^ salt;
    }

private:
    static constexpr std::size_t outgoing = RailPools::mailbox_size / 2;

    [[nodiscard]] std::uint64_t load(std::size_t word) const {
        return std::atomic_ref(reinterpret_cast<std::uint64_t*>(slot_.data())[word])
            .load(std::memory_order_relaxed);
    }

    Lease slot_;
    std::uint64_t salt_;
    std::uint64_t last_check_ = 0;
};

} // namespace ibring
