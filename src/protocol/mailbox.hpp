// A link's mailbox: a few pinned bytes that the peer overwrites with its latest credits. An update takes
// no receive buffer and no ring space, so it can never wait for the credit that it carries.
#pragma once

#include "ibring/wire.hpp"
#include "protocol/digest.hpp"
#include "protocol/rail_pools.hpp"

#include <cstddef>
#include <optional>

namespace ibring {

class Mailbox {
public:
    Mailbox(Lease slot, std::uint64_t salt) : slot_(std::move(slot)), salt_(salt) {
        std::memset(slot_.data(), 0, RailPools::slot_size);
    }

    [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(slot_.data()); }
    [[nodiscard]] std::uint64_t salt() const { return salt_; }
    [[nodiscard]] const RemoteKey& key() const { return slot_.registration()->remote_key; }

    /// A report that is new and has landed whole.
    std::optional<wire::Report> read() {
        auto* words = reinterpret_cast<std::uint64_t*>(slot_.data());
        const auto load = [&](int i) { return std::atomic_ref(words[i]).load(std::memory_order_relaxed); };
        if (load(3) == last_check_) {
            return std::nullopt;
        }
        const wire::Report report{load(0), load(1), load(2), load(3)};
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

private:
    static constexpr std::size_t outgoing = RailPools::slot_size / 2;

    static std::uint64_t check(const wire::Report& report, std::uint64_t salt) {
        return digest(&report, offsetof(wire::Report, check)) ^ salt;
    }

    Lease slot_;
    std::uint64_t salt_;
    std::uint64_t last_check_ = 0;
};

} // namespace ibring
