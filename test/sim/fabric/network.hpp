// Everything that the simulated processes share: time, chance, and the wires between them.
#pragma once

#include "sim/fabric/model.hpp"
#include "sim/fabric/random.hpp"

#include <fmt/core.h>

#include <deque>
#include <map>
#include <memory>

namespace ibring::sim {

class Node;
class QueuePair;

class Network {
public:
    Network(const Model& initial, std::uint64_t seed);
    ~Network();

    Model model;
    Clock clock;
    Random random;
    bool verbose = false;
    /// A request with a bad key or range fails as on a device, instead of counting as a violation.
    bool tolerates_rejections = false;
    /// Sees each write and send as it is posted.
    std::function<void(const QueuePair& from, Bytes bytes)> tap;

    Node& add_node(PeerId id, const std::vector<Port>& ports);
    [[nodiscard]] Node* find(PeerId id) const;
    /// A queue pair lives as long as the network, because its packets can outlive its closing.
    QueuePair& add_queue_pair(Node& node, Node& far_node, Route route);
    [[nodiscard]] QueuePair& queue_pair(std::uint32_t number) const { return *queue_pairs_.at(number); }
    [[nodiscard]] std::size_t queue_pairs() const { return queue_pairs_.size(); }

    /// The extra time that one step of the hardware takes.
    Time delay();

    template <typename... Arguments>
    void trace(fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
        if (verbose) [[unlikely]] {
            print(format, fmt::make_format_args(arguments...));
        }
    }

private:
    void print(fmt::string_view format, fmt::format_args arguments) const;

    std::map<PeerId, std::unique_ptr<Node>> nodes_;
    std::vector<std::unique_ptr<QueuePair>> queue_pairs_;
};

} // namespace ibring::sim
