// Handshakes through rdma_cm, for iWARP and for cards without UD.
//
// The queue pairs are ours, not the ids': they use the same domain and the same attributes as with UD, and
// the protocol can destroy one without touching librdmacm.
#include "fabric/verbs/connect/connector.hpp"
#include "fabric/verbs/connect/socket_address.hpp"

#include <fmt/format.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <system_error>
#include <utility>

namespace ibring::verbs {
namespace {

using Channel = Owned<rdma_event_channel, rdma_destroy_event_channel>;
using Id = Owned<rdma_cm_id, rdma_destroy_id>;
using Kind = Message::Kind;

constexpr int resolve_timeout_ms = 2000;
constexpr int backlog = 1024;

class CmConnector final : public Connector {
public:
    CmConnector(const Services& services, Address& address)
        : Connector(services), channel_(rdma_create_event_channel()) {
        if (!channel_) {
            throw Error("", "cannot open /dev/infiniband/rdma_cm: " + std::generic_category().message(errno),
                        "load the rdma_ucm module, and let this user or container use that device node");
        }
        make_nonblocking(channel_->fd);
        for (Rail rail = 0; rail < address.ports.size(); ++rail) {
            listen(rail, address.ports[rail]);
            if (const auto& page = services.hardware.rails[rail].proof_page) {
                address.ports[rail].proof_address = reinterpret_cast<std::uintptr_t>(page->data());
                address.ports[rail].proof_key = page->remote_key();
            }
        }
    }

    [[nodiscard]] std::vector<int> descriptors() const override { return {channel_->fd}; }

    void serve() override {
        rdma_cm_event* taken = nullptr;
        if (rdma_get_cm_event(channel_.get(), &taken) != 0) {
            return;
        }
        // Acknowledging frees the event, and must come before its id is destroyed.
        const rdma_cm_event event = *taken;
        const rdma_conn_param& carried = event.param.conn;
        const auto message =
            decode_message({static_cast<const std::byte*>(carried.private_data),
                            carried.private_data != nullptr ? carried.private_data_len : 0U});
        rdma_ack_cm_event(taken);
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            on_request(event, message);
        } else if (const auto call = calls_.find(link_of(event.id)); call != calls_.end()) {
            on_progress(call->second, event, message);
        }
    }

private:
    /// One link's conversation, which lasts as long as the link: destroying an id disconnects.
    struct Call {
        Attempt attempt;
        Message request;
        Terms agreed;
        bool dialling = false; ///< rdma_connect awaits its outcome.
        bool answered = false; ///< rdma_accept has been called.
        bool forgotten = false;
        std::unique_ptr<Link> unused;
        Id id;
        Id twin; ///< The accepting end of a call to this process itself.
    };

    static LinkId link_of(const rdma_cm_id* id) {
        return static_cast<LinkId>(reinterpret_cast<std::uintptr_t>(id->context));
    }
    static Id tagged(Id id, LinkId link) {
        id->context = reinterpret_cast<void*>(std::uintptr_t{link});
        return id;
    }
    static void check(int result, const LocalPort& local, const char* what) {
        if (result != 0) {
            throw passing_error(local.port.name, what, errno);
        }
    }
    static bool is_on(const rdma_cm_id* id, const LocalPort& local) {
        return id->verbs != nullptr && local.adapter.name == ibv_get_device_name(id->verbs->device) &&
               id->port_num == local.port.number;
    }

    Id make_id(const LocalPort& local) {
        rdma_cm_id* id = nullptr;
        if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
            throw resource_error(local.port.name, "make an rdma_cm identifier", errno);
        }
        return Id(id);
    }

    /// Keeps only the addresses that lead to this rail.
    void listen(Rail rail, PortAddress& published) {
        const LocalPort& local = services_.hardware.rails[rail];
        std::string reason;
        std::vector<Locator> listening;
        for (Locator locator : published.locators) {
            Id id = make_id(local);
            SocketAddress where(locator.subnet.address, 0);
            if (rdma_bind_addr(id.get(), where.get()) != 0 || rdma_listen(id.get(), backlog) != 0) {
                reason = std::generic_category().message(errno);
            } else if (!is_on(id.get(), local)) {
                reason = "the kernel gives that address to another RDMA device";
            } else {
                locator.service = be16toh(rdma_get_src_port(id.get()));
                listening.push_back(locator);
                listeners_.emplace_back(rail, std::move(id));
            }
        }
        if (listening.empty()) {
            throw Error(local.port.name,
                        fmt::format("rdma_cm cannot listen at {}: {}",
                                    to_string(published.locators.front().subnet.address), reason),
                        "give the port's interface an address of its own, or leave the port out with "
                        "btl_ibring_if_exclude");
        }
        published.locators = listening;
    }

    void on_request(const rdma_cm_event& event, const std::optional<Message>& message) {
        caller_ = tagged(Id(event.id), 0);
        const auto listener =
            std::ranges::find(listeners_, event.listen_id, [](auto& entry) { return entry.second.get(); });
        if (message && message->kind == Kind::request && listener != listeners_.end() &&
            listener->first == message->to_rail) {
            handshakes_.receive(*message,
                                {.remote = address_in(rdma_get_peer_addr(event.id)).value_or(Gid{})});
        }
        if (caller_) {
            rdma_reject(caller_.get(), nullptr, 0);
            caller_.reset();
        }
    }

    void on_progress(Call& call, const rdma_cm_event& event, const std::optional<Message>& message) {
        const Attempt attempt = call.attempt; // The handshake may end the call.
        const bool is_outcome = event.id == call.id.get() && call.dialling;
        call.dialling = call.dialling && !is_outcome;
        if (call.forgotten) {
            calls_.erase(attempt.link);
        } else if (is_outcome && message && message->kind != Kind::request) {
            handshakes_.receive(*message, attempt.path);
        } else if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED ||
                   event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
            try {
                event.event == RDMA_CM_EVENT_ADDR_RESOLVED ? resolve_route(call) : dial(call);
            } catch (const Error& error) {
                handshakes_.fail(attempt.link, error.cause());
            }
        } else if (event.event == RDMA_CM_EVENT_ESTABLISHED && !is_outcome) {
            handshakes_.confirm(attempt.link);
        } else if (event.event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
            const std::string cause =
                event.event == RDMA_CM_EVENT_DISCONNECTED
                    ? "the connection was closed"
                    : fmt::format("rdma_cm reports {}, status {}", rdma_event_str(event.event), event.status);
            lose(attempt.link, cause);
        }
    }

    End open(const Attempt& attempt) override {
        const End end = Connector::open(attempt);
        postponed_[attempt.route.local].clear();
        Call& call = calls_[attempt.link];
        call.attempt = attempt;
        if (!attempt.initiator) {
            call.id = tagged(std::move(caller_), attempt.link);
        }
        return end;
    }

    std::uint32_t loop_back(const Attempt& attempt, const End& own) override {
        const LocalPort& local = port_of(attempt);
        Call& call = calls_.at(attempt.link);
        ChargedQueuePair& twin = opening_.at(attempt.link)->twin;
        call.twin = tagged(std::move(caller_), attempt.link);
        twin = local.create_queue_pair(attempt.link);
        prepare(call.twin.get(), attempt, twin.queue_pair.get(), own);
        post_empty_receive(local, twin.queue_pair.get());
        return twin.queue_pair->qp_num;
    }

    /// iWARP's segments are TCP's business, and no cable lies between a process and itself.
    [[nodiscard]] Proof proof(const Attempt& attempt) const override {
        return port_of(attempt).is_iwarp() || attempt.peer == services_.self ? Proof::none : Proof::by_link;
    }

    void bring_up(const Attempt& attempt, ibv_qp* queue_pair, const End& other) override {
        // An iWARP initiator's queue pair is running by the time that the accept is seen.
        if (!attempt.initiator || !port_of(attempt).is_iwarp()) {
            prepare(calls_.at(attempt.link).id.get(), attempt, queue_pair, other);
        }
    }

    void prepare(rdma_cm_id* id, const Attempt& attempt, ibv_qp* queue_pair, const End& other) {
        const LocalPort& local = port_of(attempt);
        calls_.at(attempt.link).agreed = other.terms;
        if (local.is_iwarp()) {
            move_as_told(id, local, queue_pair, IBV_QPS_INIT);
            move_as_told(id, local, queue_pair, IBV_QPS_RTR);
            return;
        }
        const Settings& settings = local.adapter.profile;
        ibv_ah_attr address = attributes_for(id, local, IBV_QPS_RTR).first.ah_attr;
        if (settings.service_level != 0) {
            address.sl = static_cast<std::uint8_t>(settings.service_level);
        }
        if (settings.traffic_class != 0) {
            address.grh.traffic_class = static_cast<std::uint8_t>(settings.traffic_class);
        }
        local.connect(queue_pair, address, attributes_for(id, local, IBV_QPS_INIT).first.pkey_index,
                      other.queue_pair, other.terms, attempt.name);
    }

    static std::pair<ibv_qp_attr, int> attributes_for(rdma_cm_id* id, const LocalPort& local,
                                                      ibv_qp_state state) {
        std::pair<ibv_qp_attr, int> told{};
        told.first.qp_state = state;
        check(rdma_init_qp_attr(id, &told.first, &told.second), local, "learn the path from rdma_cm");
        return told;
    }

    static void move_as_told(rdma_cm_id* id, const LocalPort& local, ibv_qp* queue_pair, ibv_qp_state state) {
        auto [attributes, fields] = attributes_for(id, local, state);
        if (const int error = ibv_modify_qp(queue_pair, &attributes, fields)) {
            throw passing_error(local.port.name, "initialise a queue pair", error);
        }
    }

    // rdma_cm repeats what is lost, so each message is sent once.
    void send(const Attempt& attempt, const Message& message) override {
        const LocalPort& local = port_of(attempt);
        if (attempt.link == 0) {
            if (const Id caller = std::move(caller_)) {
                rdma_reject(caller.get(), encode(message).data(), message_size);
            }
            return;
        }
        Call& call = calls_.at(attempt.link);
        if (message.kind == Kind::request && !call.id) {
            call.request = message;
            call.id = tagged(make_id(local), attempt.link);
            SocketAddress from(attempt.path.local, 0);
            SocketAddress to(attempt.path.remote, attempt.path.service);
            check(rdma_resolve_addr(call.id.get(), from.get(), to.get(), resolve_timeout_ms), local,
                  "reach the peer's address");
        } else if (message.kind == Kind::accept && !call.answered) {
            call.answered = true;
            const auto bytes = encode(message);
            rdma_conn_param offer = parameters(local, bytes, {message.queue_pair, call.agreed});
            check(rdma_accept(call.twin ? call.twin.get() : call.id.get(), &offer), local,
                  "accept a connection");
        } else if (message.kind == Kind::ready && !local.is_iwarp()) {
            check(rdma_establish(call.id.get()), local, "complete a connection");
        }
    }

    void resolve_route(Call& call) {
        const LocalPort& local = port_of(call.attempt);
        if (!is_on(call.id.get(), local)) {
            throw Error(local.port.name, "the kernel routes the peer's address through another device", "");
        }
        check(rdma_resolve_route(call.id.get(), resolve_timeout_ms), local, "find a route to the peer");
    }

    void dial(Call& call) {
        const LocalPort& local = port_of(call.attempt);
        if (local.is_iwarp()) {
            move_as_told(call.id.get(), local, opening_.at(call.attempt.link)->queue_pair.get(),
                         IBV_QPS_INIT);
        }
        const auto bytes = encode(call.request);
        rdma_conn_param offer = parameters(local, bytes, {call.request.queue_pair, call.request.terms});
        check(rdma_connect(call.id.get(), &offer), local, "connect to the peer");
        call.dialling = true;
    }

    static rdma_conn_param parameters(const LocalPort& local, Bytes message, const End& end) {
        return {.private_data = message.data(),
                .private_data_len = message_size,
                .responder_resources = end.terms.read_depth,
                .initiator_depth = end.terms.read_depth,
                .srq = local.receives != nullptr,
                .qp_num = end.queue_pair};
    }

    void forget(LinkId link, std::unique_ptr<Link> unused) override {
        const auto found = calls_.find(link);
        if (found == calls_.end()) {
            return;
        }
        Call& call = found->second;
        if (call.dialling && port_of(call.attempt).is_iwarp()) {
            // Destroying the id now would block until the outcome.
            call.forgotten = true;
            call.unused = std::move(unused);
            return;
        }
        if (!port_of(call.attempt).is_iwarp() && !port_of(call.attempt).is_active()) {
            postponed_[call.attempt.route.local].push_back(std::move(call));
        }
        calls_.erase(found);
    }

    Channel channel_;
    std::vector<std::pair<Rail, Id>> listeners_;
    std::unordered_map<LinkId, Call> calls_;
    /// Calls that ended while their port was down. A disconnect sent then would be lost, and on Soft-RoCE it
    /// stops the port's rdma_cm for the whole host.
    std::array<std::vector<Call>, max_rails> postponed_;
    Id caller_; ///< The request being handled, until it is accepted or refused.
};

} // namespace

std::unique_ptr<Connector> make_cm_connector(const Connector::Services& services, Address& address) {
    return std::make_unique<CmConnector>(services, address);
}

} // namespace ibring::verbs
