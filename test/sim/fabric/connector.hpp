// How a process's links come about.
#pragma once

#include "ibring/fabric.hpp"

#include <memory>

namespace ibring::sim {

class Node;
class QueuePair;

class Connector {
public:
    virtual ~Connector() = default;

    virtual void connect(Node& far_node, Route route) = 0;
    virtual void confirm(PeerId /*peer*/, std::uint64_t /*name*/) {}
    /// A packet has reached an end that is still connecting.
    virtual void heard(QueuePair& end) = 0;
    virtual void closed(QueuePair& end) = 0;
};

/// The verbs fabric's own state machine. Its datagrams are lost, repeated and late.
std::unique_ptr<Connector> make_verbs_connector(Node& node);

/// As with UCX: one link for good, which both ends may have asked for, and which needs the peer to poll.
std::unique_ptr<Connector> make_direct_connector(Node& node);

} // namespace ibring::sim
