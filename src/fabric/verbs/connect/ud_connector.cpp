// Handshakes by UD datagrams, for InfiniBand and RoCE.
#include "fabric/verbs/connect/connector.hpp"
#include "fabric/verbs/connect/lookups.hpp"
#include "fabric/verbs/connect/ud_socket.hpp"

#include <sys/random.h>

namespace ibring::verbs {
namespace {

class UdConnector final : public Connector {
public:
    UdConnector(const Services& services, Address& address) : Connector(services) {
        if (getrandom(&address.queue_key, sizeof address.queue_key, 0) < 0) {
            address.queue_key = static_cast<std::uint32_t>(Connector::now().count());
        }
        address.queue_key &= 0x7fffffff; // The upper half is for privileged users.
        for (const LocalPort& port : services.hardware.rails) {
            const UdSocket& socket = sockets_.emplace_back(port, address.queue_key);
            address.ports[sockets_.size() - 1].queue_pair = socket.number();
        }
    }

    [[nodiscard]] std::vector<int> descriptors() const override {
        std::vector<int> descriptors;
        for (Rail rail = 0; rail < sockets_.size(); ++rail) {
            if (is_alive(rail)) {
                descriptors.push_back(sockets_[rail].descriptor());
            }
        }
        return descriptors;
    }

    void serve() override {
        for (Rail rail = 0; rail < sockets_.size(); ++rail) {
            if (!is_alive(rail)) {
                continue;
            }
            for (const auto& [message, way_back] : sockets_[rail].receive()) {
                if (message.to_rail == rail) {
                    lookups_[rail].note_heard(way_back.remote);
                    handshakes_.receive(message, way_back);
                }
            }
        }
    }

    [[nodiscard]] std::size_t pinned_bytes() const override {
        return sockets_.size() * sockets_.front().pinned_bytes();
    }

private:
    [[nodiscard]] bool is_alive(Rail rail) const { return !services_.hardware.rails[rail].adapter.dead; }

    void bring_up(const Attempt& attempt, ibv_qp* queue_pair, const End& other) override {
        const LocalPort& local = port_of(attempt);
        local.connect(queue_pair, local.address_of(attempt.path), local.port.pkey_index, other.queue_pair,
                      other.terms, attempt.name);
    }

    std::uint32_t loop_back(const Attempt& /*attempt*/, const End& own) override { return own.queue_pair; }

    void send(const Attempt& attempt, const Message& message) override {
        Lookups& lookups = lookups_[attempt.route.local];
        const Time start = now();
        if (!lookups.allows(attempt.path.remote, start)) {
            throw passing_error(port_of(attempt).port.name, "reach the peer's address", EHOSTUNREACH);
        }
        try {
            sockets_[attempt.route.local].send(attempt.path, message);
        } catch (const Error& error) {
            lookups.note_failure(attempt.path.remote, start, now());
            // One rail's trouble is never final for the peer.
            throw Error(error.device(), error.cause(), "");
        }
    }

    std::deque<UdSocket> sockets_;
    std::array<Lookups, max_rails> lookups_;
};

} // namespace

std::unique_ptr<Connector> make_ud_connector(const Connector::Services& services, Address& address) {
    return std::make_unique<UdConnector>(services, address);
}

} // namespace ibring::verbs
