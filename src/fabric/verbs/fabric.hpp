// The Fabric concept on libibverbs: an RC queue pair for each link, and a completion queue for each rail.
#pragma once

#include "fabric/verbs/connect/handover.hpp"
#include "fabric/verbs/discovery/discovery.hpp"
#include "fabric/verbs/queues/registrar.hpp"
#include "fabric/verbs/wakeup.hpp"

#include <unordered_map>

namespace ibring::verbs {

class Service;

class VerbsFabric {
public:
    using Link = verbs::Link;
    struct Target {
        std::uint32_t key = 0;
    };

    /// Throws Error.
    VerbsFabric(const Discovery& discovery, const Settings& settings, Log log, PeerId self);
    ~VerbsFabric();

    [[nodiscard]] const Capabilities& capabilities() const { return capabilities_; }
    Registrar& registrar() { return registrar_; }
    static Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }
    [[nodiscard]] std::string rail_name(Rail rail) const { return hardware_.rails.at(rail).port.name; }
    /// What the fabric has registered for itself, beside `registrar`.
    [[nodiscard]] std::size_t own_pinned_bytes() const;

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

    void send(Link& link, Buffer buffer, Work work) {
        check(link, link.post(IBV_WR_SEND, buffer, work, true));
    }

    [[gnu::always_inline]] void write(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                                      Work work) {
        check(link, link.write(buffer, address, target.key, work));
    }

    void read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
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
        return count <= 0 ? 0 : translate(inbox, static_cast<std::size_t>(count), completions.data());
    }

private:
    static constexpr std::size_t batch = 32;
    static constexpr std::uint32_t no_queue_pair = ~0U;

    /// One rail's completions.
    struct Inbox {
        ibv_cq* queue = nullptr;
        bool has_stash = false;
        /// The link of the last completion, and its queue pair.
        LinkId recent_link = 0;
        std::uint32_t recent_queue_pair = no_queue_pair;
        std::unordered_map<std::uint32_t, Link*> by_queue_pair;
        /// Taken from the queue while a link was closed.
        std::deque<Completion> stash;
    };

    void check(Link& link, int error) {
        if (error != 0) [[unlikely]] {
            refused(link, error);
        }
    }
    [[gnu::cold]] void refused(Link& link, int error);

    std::size_t translate(Inbox& inbox, std::size_t count, Completion* out);
    bool identify(Inbox& inbox, const ibv_wc& entry);
    static std::size_t unstash(Inbox& inbox, std::span<Completion> completions);
    void stash_all(Inbox& inbox);

    void collect_notices();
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
    Address address_;
    Capabilities capabilities_;
    std::array<Inbox, max_rails> inboxes_;
    std::array<ibv_wc, batch> polled_{};
    std::unordered_map<LinkId, std::unique_ptr<Link>> links_;
    std::deque<Event> notices_; ///< As the service thread worded them; `interpret` makes events of them.
    std::deque<Event> events_;
    std::unique_ptr<Service> service_;
};

static_assert(Fabric<VerbsFabric>);

} // namespace ibring::verbs
