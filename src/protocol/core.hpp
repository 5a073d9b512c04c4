// The state that all parts of the protocol share.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/error.hpp"
#include "ibring/settings.hpp"
#include "memory/pinned_memory.hpp"
#include "memory/pool/recycler.hpp"
#include "protocol/host.hpp"
#include "protocol/rail_pools.hpp"
#include "protocol/session.hpp"

#include <fmt/core.h>

#include <list>
#include <memory>
#include <memory_resource>
#include <random>
#include <unordered_map>

namespace ibring {

template <Fabric F>
struct Services {
    F& fabric;
    PinnedMemory& memory;
    Host& host;
    Receiver receiver;
    const Settings& settings;
    Counters& counters;
    const Log& log;
    PeerId self;
    std::uint64_t first_sequence = 0; ///< The same on all ranks. Tests start near a wrap.
    std::uint64_t seed = 0;           ///< Random: salts rings and mailboxes, and names offers.
};

/// How often timers are looked at, at best.
inline constexpr Time tick_period = std::chrono::milliseconds(10);

inline constexpr const char* report_a_defect =
    "check that every host runs the same ibring release; if so, this is a defect: please report it";
inline constexpr const char* check_the_path =
    "check that the peer is running, and the ports (ibring-info), cables and switches between the hosts";

template <Fabric F>
struct Core : Services<F> {
    explicit Core(const Services<F>& services)
        : Services<F>(services), capabilities(services.fabric.capabilities()),
          tracing(services.log.shows(Verbosity::records)), now(services.fabric.now()), random(services.seed) {
        RailPools::check_budget(this->memory, this->settings, capabilities);
        for (Rail rail = 0; rail < capabilities.rails; ++rail) {
            rails.push_back(std::make_unique<RailPools>(this->memory, this->counters, this->settings,
                                                        capabilities, rail));
        }
    }

    const Capabilities capabilities;
    const bool tracing;
    Time now; ///< As of the last tick.
    std::mt19937_64 random;
    std::uint64_t last_request = 0;

    Recycler heap;
    std::vector<std::unique_ptr<RailPools>> rails;

    /// Long chunks keep a silent peer to its node and its bucket; short ones waste half as much again.
    std::pmr::unsynchronized_pool_resource peer_heap{
        {.max_blocks_per_chunk = 1024, .largest_required_pool_block = 64}};
    std::pmr::unordered_map<PeerId, Peer> peers{&peer_heap};
    std::list<Session<F>> sessions;
    /// Closed links stay until no callback or queued receive can refer to them.
    std::unordered_map<LinkId, std::unique_ptr<Link<F>>> links;
    std::vector<LinkId> closed_links;
    std::vector<Pin> closed_rings;
    std::vector<LinkId> faulty_links;

    std::pmr::list<Session<F>*> busy{&heap};
    std::pmr::list<Session<F>*> watched{&heap};
    OperationQueue<Operation> finished;
    std::list<std::pair<Peer*, Error>> failed_peers;
    bool leaving = false;

    Peer& peer(PeerId id) { return peers.try_emplace(id, Peer{id}).first->second; }

    static Session<F>* session_if_any(const Peer& of) { return static_cast<Session<F>*>(of.session); }

    Session<F>& session(Peer& of) {
        if (of.session == nullptr) {
            of.session = &sessions.emplace_back(of, this->first_sequence, &heap);
        }
        return *session_if_any(of);
    }

    Link<F>* find_link(LinkId id) const {
        const auto found = links.find(id);
        return found == links.end() ? nullptr : found->second.get();
    }

    RailPools& pools(const Link<F>& link) const { return *rails[link.route.local]; }

    /// Has the next progress passes serve this session.
    void wake(Session<F>& s) {
        if (!std::exchange(s.busy, true)) {
            busy.push_back(&s);
        }
        watch(s);
    }

    void watch(Session<F>& s) {
        if (!std::exchange(s.watched, true)) {
            watched.push_back(&s);
            s.last_probe = s.last_visit = now;
        }
    }

    void schedule(Link<F>& link, Chore chore) {
        link.chores |= chore;
        wake(link.session);
    }

    /// Keeps the first real cause. The next progress pass closes the link.
    void report_fault(Link<F>& link, LinkFault fault) {
        if (link.closed) {
            return;
        }
        if (!link.fault) {
            faulty_links.push_back(link.id);
        }
        if (!link.fault || (link.fault->only_flushed && !fault.only_flushed)) {
            link.fault = std::move(fault);
        }
    }

    /// A key could not be imported. Unless it is malformed, the memory has gone with its owner.
    bool excuse_key(Link<F>& link, Bytes key) {
        report_fault(link, {"the peer's memory is no longer there"});
        return key.size() == capabilities.key_size;
    }

    /// Empty, with the link at fault, if the key cannot be used.
    std::optional<typename F::Target> target_of(Link<F>& link, const RemoteKey& key) {
        auto target = this->fabric.import_key(link.queue.wire(), key_bytes(key));
        if (!target) {
            report_fault(link, {"the peer sent a memory key that cannot be used", report_a_defect});
        }
        return target;
    }

    /// Keeps a record that cannot be delivered where it lies. Copies of delivered ones are dropped later.
    void keep_early(Session<F>& s, std::uint64_t sequence, const RecordView& record, Path path) {
        const auto [entry, is_new] = s.early.try_emplace(sequence, record.header.kind, record.header.tag,
                                                         sequence, Payload{record.payload}, &heap);
        entry->second.path = path;
        this->counters.duplicate_records += is_new ? 0 : 1;
        wake(s);
    }

    void finish(Operation& operation, Status status) {
        operation.status = status;
        finished.push(operation);
    }

    [[nodiscard]] Bytes key_bytes(const RemoteKey& key) const { return {key.data(), capabilities.key_size}; }
    [[nodiscard]] std::size_t handle_size() const { return offsetof(Handle, key) + capabilities.key_size; }

    /// Small enough for a full pipeline each way to fit the pin budget.
    [[nodiscard]] std::size_t chunk_size() const {
        const std::size_t page = 64 * kib;
        const std::size_t affordable =
            this->memory.limit() / 16 * page / this->memory.charge(page, all_rails);
        return std::max(4 * kib, std::min(this->settings.chunk_size, std::bit_floor(affordable)));
    }

    /// What the chunks of sources may pin, and apart from that, the chunks of sinks.
    [[nodiscard]] std::size_t role_share() const { return this->memory.limit() / 2; }

    template <typename... Arguments>
    void trace(Verbosity level, const Session<F>& s, fmt::format_string<Arguments...> format,
               Arguments&&... arguments) const {
        if (this->log.shows(level)) [[unlikely]] {
            write_trace(s, format, fmt::make_format_args(arguments...));
        }
    }

private:
    [[gnu::cold]] void write_trace(const Session<F>& s, fmt::string_view format,
                                   fmt::format_args values) const {
        this->log.write(this->host.describe(s.peer.id) + ": " + fmt::vformat(format, values));
    }
};

} // namespace ibring
