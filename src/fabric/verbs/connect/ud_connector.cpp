// Handshakes by UD datagrams, for InfiniBand and RoCE.
#include "fabric/verbs/connect/connector.hpp"
#include "fabric/verbs/connect/ud_socket.hpp"

namespace ibring::verbs {
namespace {

class UdConnector final : public Connector {
public:
    UdConnector(const Services& services, Address& address) : Connector(services) {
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
                    handshakes_.receive(message, way_back);
                }
            }
        }
    }

private:
    [[nodiscard]] bool is_alive(Rail rail) const { return !services_.hardware.rails[rail].adapter.dead; }

    void bring_up(const Attempt& attempt, ibv_qp* queue_pair, const End& other) override {
        const LocalPort& local = port_of(attempt);
        local.connect(queue_pair, local.address_of(attempt.path), local.port.pkey_index, other.queue_pair,
                      other.terms, attempt.name);
    }

    std::uint32_t loop_back(const Attempt& /*attempt*/, const End& own) override { return own.queue_pair; }

    [[nodiscard]] Proof proof(const Attempt& /*attempt*/) const override { return Proof::padding; }

    void send(const Attempt& attempt, const Message& message) override {
        sockets_[attempt.route.local].send(attempt.path, message);
    }

    std::deque<UdSocket> sockets_;
};

} // namespace

std::unique_ptr<Connector> make_ud_connector(const Connector::Services& services, Address& address) {
    return std::make_unique<UdConnector>(services, address);
}

} // namespace ibring::verbs
