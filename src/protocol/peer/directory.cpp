#include "protocol/peer/directory.hpp"

namespace ibring {

PeerCard Directory::read(PeerId peer, Bytes card) const {
    return read_card(card, context_.settings, [&] { return can_ask_ ? host_.describe(peer) : "a peer"; });
}

[[gnu::noinline]] std::optional<PeerCard> Directory::card_of(const Peer& peer) const {
    try {
        if (peer.id == context_.self) {
            return read(peer.id,
                        make_card(context_.settings, context_.capabilities, context_.fabric.address()));
        }
        if (const auto bytes = can_ask_ ? host_.card_of(peer.id) : std::nullopt) {
            return read(peer.id, *bytes);
        }
    } catch (const Error& error) {
        context_.trace(Verbosity::connections, peer, "has no usable address: {}", error.cause());
    }
    return std::nullopt;
}

void Directory::warn(Peer& peer, std::optional<Rail> far_rail, Wording wording) {
    pending_.push_back({&peer, far_rail, false, std::move(wording)});
}

void Directory::report_failure(Peer& peer, Rail far_rail, Wording wording) {
    pending_.push_back({&peer, far_rail, true, std::move(wording)});
}

Directory::Notice Directory::next_notice() {
    assert(can_ask_);
    const Pending pending = std::move(pending_.front());
    pending_.pop_front();
    std::string name = host_.describe(pending.peer->id);
    if (const auto card = pending.far_rail ? card_of(*pending.peer) : std::nullopt) {
        name += fmt::format(" ({})", context_.fabric.remote_rail_name(card->address, *pending.far_rail));
    }
    return {pending.peer, pending.is_failure, pending.wording(name)};
}

} // namespace ibring
