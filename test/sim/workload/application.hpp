// What one rank does in a random job, and what it expects to see. Applications look into each other freely:
// that is how each knows the right answer. The parts are in messages.cpp, rendezvous.cpp and one_sided.cpp.
#pragma once

#include "sim/workload/arena.hpp"
#include "sim/workload/window.hpp"

#include <deque>
#include <unordered_map>

namespace ibring::sim {

class Scenario;

class Application {
public:
    Application(Scenario& scenario, Process& rank);

    void grant(std::uint64_t actions) { actions_left_ = actions; }
    /// What this rank still waits for from ranks that run; empty if nothing.
    [[nodiscard]] std::string unfinished() const;
    /// Messages from `sender` that were accepted and have not arrived.
    [[nodiscard]] std::size_t missing_from(PeerId sender) const { return neighbours_[sender].inbox.size(); }
    [[nodiscard]] bool has_given_up(PeerId peer) const { return neighbours_[peer].given_up; }
    /// Tells the transport of a death, as a fault-tolerant MPI does.
    void abandon(PeerId peer);
    /// Withdraws all that is offered, once no peer can be using it.
    void withdraw_all();
    void check_memory() const;

    Process& process;

private:
    using Then = std::function<void(Status)>;

    static constexpr std::uint8_t common_tag = 7;

    struct Expected {
        std::uint8_t tag;
        std::vector<std::byte> bytes;
        std::function<void()> on_arrival;
    };
    struct Neighbour {
        Peer* peer = nullptr;
        std::deque<Expected> inbox;
        bool given_up = false;
    };
    struct Pending {
        std::uint64_t number;
        PeerId peer;
        const char* what;
        std::shared_ptr<void> storage;
        Then then;
    };
    template <typename Base>
    struct Owned : Base {
        Application* owner;
        std::array<std::vector<std::byte>, 2> bytes;
    };
    struct Offer {
        Transfer::Direction direction;
        PeerId owner;
        PeerId user;
        Bytes content;
        std::span<std::byte> buffer;
        Region* region;
        Handle handle;
    };

    bool pass();
    void act();
    PeerId choose_peer();
    Peer& peer(PeerId id);
    void dawdle();
    void peer_failed(Peer& failed, const Error& error);

    template <typename Base>
    Owned<Base>& begin(PeerId to, const char* what, Then then) {
        auto operation = std::make_shared<Owned<Base>>();
        operation->owner = this;
        operation->done = [](Operation& done, Status status) {
            static_cast<Owned<Base>&>(done).owner->finish(done, status);
        };
        pending_.emplace(operation.get(), Pending{++operations_, to, what, operation, std::move(then)});
        return *operation;
    }
    void finish(Operation& operation, Status status);

    std::vector<std::byte> random_payload();
    bool try_send(PeerId to, Expected& expected);
    void send(PeerId to, std::vector<std::byte> bytes, std::function<void()> on_arrival = {});
    void receive(Peer& from, std::uint8_t tag, Bytes payload);

    void start_transfer(PeerId to, Transfer transfer, const Handle& handle, Then then);
    void offer_buffer(PeerId to);
    void use_offer(const std::shared_ptr<Offer>& offer);
    void close_offer(const std::shared_ptr<Offer>& offer);

    void transfer_in_window(PeerId to);
    void update_window(PeerId to);
    void ask_for_too_much(PeerId to);

    Scenario& scenario_;
    Random& random_;
    std::vector<Neighbour> neighbours_;
    std::unordered_map<Operation*, Pending> pending_;
    std::uint64_t operations_ = 0;
    std::uint64_t actions_left_ = 0;
    unsigned callback_depth_ = 0;

    Arena arena_;
    std::vector<std::shared_ptr<Offer>> offers_;
    std::deque<std::shared_ptr<Offer>> offers_to_use_;
    std::optional<Window> window_;
};

} // namespace ibring::sim
