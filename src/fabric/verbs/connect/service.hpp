// The private thread. It runs the connector and reads the devices' events, so that a rank which is computing
// still accepts links. It sleeps in poll(2), and touches nothing that the fast path uses.
#pragma once

#include "fabric/verbs/connect/connector.hpp"

#include <thread>

namespace ibring::verbs {

class Service {
public:
    /// Completes `address` with where the connector listens. Throws Error.
    Service(const Connector::Services& services, Address& address);
    ~Service();

private:
    void run();
    /// False when told to stop.
    bool step();
    void obey(const Order& order);
    void read_events(Adapter& adapter);
    void handle(Adapter& adapter, HeldEvent held);
    void kill(Adapter& adapter, const std::string& cause);
    void set_rail(Rail rail, bool up, const std::string& cause = {});

    Connector::Services services_;
    std::unique_ptr<Connector> connector_;
    RailSet rails_up_ = all_rails;
    std::thread thread_;
};

} // namespace ibring::verbs
