#include "engine/peers.hpp"

namespace ibring {

Peers::~Peers() {
    // An atomic that this rank does for a client refers to that client's session.
    for (ActivePeer& active : active_) {
        active.atomics.clear();
    }
    active_.clear_and_dispose(std::default_delete<ActivePeer>());
    sessions_.context.counters.sessions = 0;
}

Peer* Peers::find(PeerId id) {
    const auto found = table_.find(id);
    return found == table_.end() ? nullptr : &found->second;
}

[[gnu::noinline]] ActivePeer& Peers::wake(Peer& peer) {
    const QuietPeer* quiet = static_cast<Entry&>(peer).quiet;
    auto* active =
        new ActivePeer(sessions_, rma_, peer,
                       quiet != nullptr ? *quiet : QuietPeer{{Stream::Position::at(first_sequence_)}});
    active_.push_back(*active);
    ++sessions_.context.counters.sessions;
    if (leaving_) {
        active->begin_leaving();
    }
    return *active;
}

void Peers::put_to_sleep(ActivePeer& active) {
    QuietPeer*& quiet = static_cast<Entry&>(active.peer()).quiet;
    if (quiet == nullptr) {
        quiet = std::pmr::polymorphic_allocator<>(&heap_).new_object<QuietPeer>();
    }
    *quiet = {active.dormant(), active.transfers.latest_push()};
    --sessions_.context.counters.sessions;
    delete &active;
}

void Peers::begin_leaving() {
    leaving_ = true;
    for (ActivePeer& active : active_) {
        active.begin_leaving();
    }
}

} // namespace ibring
