// The Fabric concept on libibverbs: an RC queue pair for each link, and a completion queue for each rail.
#pragma once

#include "fabric/verbs/connect/handover.hpp"
#include "fabric/verbs/connect/liveness.hpp"
#include "fabric/verbs/discovery/discovery.hpp"
#include "fabric/verbs/queues/datagram_queue.hpp"
#include "fabric/verbs/queues/registrar.hpp"
#include "fabric/verbs/wakeup.hpp"

#include <map>
#include <unordered_map>

namespace ibring::verbs {

class Service;

class VerbsFabric {
public:
    using Link = verbs::Link;
    struct Target {
        std::uint32_t key = 0;
    };

    /// Starts every rail of `discovery`, which has at least one. Throws Error.
    VerbsFabric(const Discovery& discovery, Log log, PeerId self);
    ~VerbsFabric();

    [[nodiscard]] const Capabilities& capabilities() const { return capabilities_; }
    Registrar& registrar() { return registrar_; }
    static Time now() { return monotonic_now(); }
    [[nodiscard]] std::string rail_name(Rail rail) const { return hardware_.rails.at(rail).port.name; }
    /// Its queues and its own pages, beside what `registrar` has pinned.
    [[nodiscard]] std::size_t own_pinned_bytes() const { return hardware_.memory.bytes(); }

    [[nodiscard]] std::vector<std::byte> address() const { return encode(address_); }
    [[nodiscard]] std::vector<Route> routes(Bytes address) const;
    static std::string remote_rail_name(Bytes address, Rail rail);

    void connect(PeerId peer, Bytes address, Route route);
    void confirm(PeerId peer, std::uint64_t name);
    std::optional<Event> next_event();
    [[nodiscard]] bool has_events() const { return handover_.has_news(); }
    [[nodiscard]] int wake_descriptor() const { return wakeup_.descriptor(); }
    /// Makes `wake_descriptor` readable at the next completion or event. Poll once more before sleeping.
    void arm() { wakeup_.arm(); }
    Link& link(LinkId id) { return *links_.at(id); }
    void close(LinkId id);

    static std::optional<Target> import_key(const Link& link, Bytes key) {
        return key.size() < key_size ? std::nullopt
                                     : std::optional(Target{remote_key_for(key, link.route.remote)});
    }
    static std::byte* mapped(const Target& /*target*/, std::uint64_t /*address*/) { return nullptr; }

    void post_shared_receives(Rail rail, std::span<const Receive> receives);
    void post_receives(Link& link, std::span<const Receive> receives);

    // Datagrams, where the capabilities give them a size. Their completions have link 0, and no request may
    // have the id with all bits set. While an error is being cleared, receives are held and sends refused.
    void post_datagram_receives(Rail rail, std::span<const Receive> receives) {
        inboxes_[rail].datagrams->post_receives(receives);
    }
    /// False if nothing was posted. Throws Error if `address` is malformed.
    bool send_datagram(PeerId peer, Bytes address, Route route, Buffer buffer, Work work) {
        return inboxes_[route.local].datagrams->send(peer, address, route, buffer, work);
    }
    /// Ends datagrams for good. The device then touches none of their buffers, and nothing more completes.
    void close_datagrams();

    void send(Link& link, Buffer buffer, Work work) {
        check(link, link.post(IBV_WR_SEND, buffer, work, true));
    }

    [[gnu::always_inline]] void write(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                                      Work work) {
        check(link, link.write(buffer, address, target.key, work));
    }

    /// Each way of posting has a function to itself, and so saves no registers for the other.
    [[gnu::always_inline]] void write_line(Link& link, std::byte* line, std::uint64_t address, Target target,
                                           WorkId id) {
        link.extended != nullptr ? write_line_extended(link, line, address, target.key, id)
                                 : write_line_by_request(link, line, address, target.key, id);
    }

    void read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
        if (buffer.length == 0) [[unlikely]] {
            read_proof_page(link, work);
            return;
        }
        if (link.short_reads && ShortReads::is_short(buffer.length)) [[unlikely]] {
            read_wider(link, buffer, address, target.key, work);
            return;
        }
        link.request.wr.rdma = {address, target.key};
        check(link, link.post(IBV_WR_RDMA_READ, buffer, work, false));
    }

    void atomic(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                AtomicOperands operands, Work work) {
        const bool add = operands.kind == AtomicKind::fetch_add;
        link.request.wr.atomic = {address, add ? operands.value : operands.compare, add ? 0 : operands.value,
                                  target.key};
        check(link,
              link.post(add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, buffer, work, false));
    }

    /// Not the extended interface: rxe's skips an entry when a poll ends on an empty queue.
    std::size_t poll(Rail rail, std::span<Completion> completions) {
        Inbox& inbox = inboxes_[rail];
        if (inbox.has_stash) [[unlikely]] {
            return unstash(inbox, completions);
        }
        const int count =
            ibv_poll_cq(inbox.queue, static_cast<int>(std::min(completions.size(), batch)), polled_.data());
        if (count < 0) [[unlikely]] {
            poll_failed(rail);
        }
        return count <= 0 ? 0 : translate(inbox, static_cast<std::size_t>(count), completions.data());
    }

private:
    static constexpr std::size_t batch = 32;
    static constexpr std::uint32_t no_queue_pair = ~0U;

    /// One rail's completions.
    struct Inbox {
        ibv_cq* queue = nullptr;
        bool has_stash = false;
        bool broken = false; ///< A poll has failed.
        /// The link of the last completion, and its queue pair.
        LinkId recent_link = 0;
        std::uint32_t recent_queue_pair = no_queue_pair;
        std::unordered_map<std::uint32_t, Link*> by_queue_pair;
        /// Taken from the queue while a link was closed.
        std::deque<Completion> stash;
        std::unique_ptr<DatagramQueue> datagrams; ///< Null without UD.
    };

    void check(Link& link, int error) {
        if (error != 0) [[unlikely]] {
            refused(link, error);
        }
    }
    [[gnu::hot, gnu::noinline]] void write_line_extended(Link& link, std::byte* line, std::uint64_t address,
                                                         std::uint32_t key, WorkId id) {
        check(link, link.write_extended({line, 64}, address, key, {id, false}));
    }
    [[gnu::hot, gnu::noinline]] void write_line_by_request(Link& link, std::byte* line, std::uint64_t address,
                                                           std::uint32_t key, WorkId id) {
        check(link, link.write_line(line, address, key, id));
    }
    [[gnu::cold]] void refused(Link& link, int error);
    [[gnu::cold]] void poll_failed(Rail rail);
    void read_wider(Link& link, Buffer buffer, std::uint64_t address, std::uint32_t key, Work work);

    std::size_t translate(Inbox& inbox, std::size_t count, Completion* out);
    bool identify(Inbox& inbox, const ibv_wc& entry);
    static std::size_t unstash(Inbox& inbox, std::span<Completion> completions);
    void stash_all(Inbox& inbox);

    void start_datagrams();
    void collect_notices();
    void adopt(std::unique_ptr<Link> made);
    void start_proof(Link& link);
    void end_proof(Link& link, const ibv_wc& entry);
    void read_proof_page(Link& link, Work work);
    void interpret(Event notice);
    void note_heard(Link& link);
    void announce(Link& link);
    void fail(Link& link, std::string cause);
    void stop(Link& link);
    void destroy(Link& link);
    void raise(Event notice);

    // In order of dependence: the service thread stops first, and the devices close last.
    Log log_;
    Hardware hardware_;
    Handover handover_;
    Wakeup wakeup_;
    VerbsRegistrar registrar_;
    Liveness liveness_; ///< The service thread's.
    Address address_;
    Capabilities capabilities_;
    std::array<Inbox, max_rails> inboxes_;
    std::array<ibv_wc, batch> polled_{};
    std::unordered_map<LinkId, std::unique_ptr<Link>> links_;
    /// The links that have not been announced, by peer and name.
    std::map<std::pair<PeerId, std::uint64_t>, Link*> unannounced_;
    std::deque<Event> notices_; ///< As the service thread worded them; `interpret` makes events of them.
    std::deque<Event> events_;
    std::unique_ptr<Service> service_;
};

static_assert(Fabric<VerbsFabric>);

/// Starts the fabric on the rails that will. One that fails is left out, and `discovery` is then chosen anew
/// and gains a warning. Throws the first rail's Error if none is left.
std::unique_ptr<VerbsFabric> start_fabric(Discovery& discovery, const Log& log, PeerId self);

} // namespace ibring::verbs
