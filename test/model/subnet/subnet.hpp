// Everything that the modelled hosts share: one sparse file, mapped by every process that opens a device.
#pragma once

#include "subnet/inbox.hpp"
#include "subnet/port.hpp"
#include "subnet/process.hpp"

#include <string>

namespace model {

/// The folder that the launcher made, and the host that a process is on.
inline constexpr const char* folder_variable = "IBRING_MODEL";
inline constexpr const char* host_variable = "IBRING_MODEL_HOST";
/// The hosts' `ulimit -l`, in KiB.
inline constexpr const char* memlock_variable = "IBRING_MODEL_MEMLOCK";

/// A queue pair as its peers see it.
struct Endpoint {
    alignas(cache_line) std::atomic<std::uint32_t> number; ///< 0 while the slot is free.
    std::atomic<bool> receiving;
    bool datagrams;
    std::uint8_t armed_index; ///< Of its receives' completion queue.
    std::uint16_t process;
    std::uint16_t inbox;
    PortId port;
    std::uint16_t pkey;
    std::uint32_t domain;
    std::uint32_t access;
    std::uint32_t partner;
    std::uint32_t first_psn;

    /// Written by the partner: the last packet that it accepted, and why it refused the next.
    alignas(cache_line) std::atomic<std::uint32_t> acknowledged;
    std::atomic<ibv_wc_status> refusal;
};

struct Region {
    std::atomic<std::uint32_t> number; ///< Its key; 0 while the slot is free.
    std::uint32_t domain;
    std::uint32_t access;
    std::uint64_t base;
    std::uint64_t length;
};

/// Gives out slots under 24-bit numbers, which are not soon used again.
template <class Slot, std::size_t size>
class Table {
public:
    /// Null when the table is full.
    Slot* claim() {
        for (std::size_t attempt = 0; attempt < size; ++attempt) {
            const std::uint32_t number = first_number + next_++ % ((1U << 24) - first_number);
            if (std::uint32_t free = 0; slots_[number % size].number.compare_exchange_strong(free, number)) {
                return &slots_[number % size];
            }
        }
        return nullptr;
    }

    Slot* find(std::uint32_t number) {
        Slot& slot = slots_[number % size];
        return number != 0 && slot.number.load(std::memory_order_acquire) == number ? &slot : nullptr;
    }

private:
    static constexpr std::uint32_t first_number = 16;

    std::atomic<std::uint32_t> next_;
    alignas(cache_line) std::array<Slot, size> slots_;
};

struct Subnet {
    static constexpr std::size_t max_processes = 1024;
    static constexpr std::size_t max_regions = 1 << 18;

    /// Maps the file in `folder`, which is made if it is missing. Throws std::system_error.
    static Subnet& map(const std::string& folder);

    /// Applies a statement of description.hpp, and tells every process.
    void change(const std::string& statement);

    /// The region, if `key` grants this access to these bytes.
    const Region* region_for(std::uint32_t key, std::uint32_t domain, std::uint64_t address,
                             std::uint64_t length, std::uint32_t access) {
        const Region* region = regions.find(key);
        const bool grants = region != nullptr && region->domain == domain &&
                            (region->access & access) == access && address >= region->base &&
                            length <= region->length && address - region->base <= region->length - length;
        return grants ? region : nullptr;
    }

    Ports ports;
    /// For each device, at the index of its first port.
    std::array<std::atomic<std::uint32_t>, port_count> queue_pairs_in_use;
    /// Atomics exclude each other within a host.
    std::array<SharedLock, max_hosts> atomic_locks;
    std::atomic<std::uint32_t> domain_count;
    std::atomic<std::uint32_t> process_count;
    std::atomic<std::uint32_t> inbox_count;
    std::array<Process, max_processes> processes;
    Table<Endpoint, 1 << 16> endpoints;
    Table<Region, max_regions> regions;
    std::array<Inbox, max_processes> inboxes;
};

/// Ends the process, for a fault that hardware would not report either, or a limit of the model.
[[noreturn]] void die(const std::string& reason);

} // namespace model
