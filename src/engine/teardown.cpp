// Teardown. Each peer is first given everything that was sent to it, and is then told that this rank is
// leaving, so that it takes the end of the links for what it is.
#include "engine/engine.hpp"

namespace ibring {
namespace {

using namespace std::chrono_literals;

/// A peer that is finalizing too has received all that it asked for, and may be gone by now.
constexpr Time patience_with_ending_peer = 1s;
/// How long to spend on telling a peer, which may have exited without being able to say so.
constexpr Time linger_on_links = 2s;
constexpr Time linger_on_datagrams = 100ms;

} // namespace

void Engine::begin_leaving(bool job_is_ending) {
    leaving_ = Leaving{context_.fabric.now(), job_is_ending};
    plain_kind_ = wire::Kind::hello;
    peers_.begin_leaving();
    rings_.stop();
}

bool Engine::is_ending_too(const Peer& peer) const {
    return leaving_->job_is_ending && peer.id >> 32 == context_.self >> 32;
}

void Engine::go_on_leaving() {
    const Time now = context_.fabric.now();
    leaving_->done = true;
    for (ActivePeer& peer : peers_.active()) {
        leaving_->done = has_parted_from(peer, now) && leaving_->done;
    }
}

bool Engine::has_parted_from(ActivePeer& peer, Time now) {
    if (!peer.saying_goodbye_since) {
        const bool is_hopeless =
            is_ending_too(peer.peer()) && now - leaving_->since > patience_with_ending_peer;
        if (!is_hopeless && !peer.confirm_landing()) {
            // Where links can be probed, the timers decide as they always do, and a slow peer is waited for.
            if (!context_.capabilities.reconnects &&
                now - leaving_->since > std::chrono::seconds(context_.settings.peer_timeout)) {
                peer.give_up({}, "it has not taken the last messages of this rank, which is finalizing",
                             "receive every message before MPI_Finalize, or raise btl_ibring_peer_timeout");
            }
            return false;
        }
        peer.saying_goodbye_since = now;
    }
    const Time linger = peer.links().empty() ? linger_on_datagrams : linger_on_links;
    return now - *peer.saying_goodbye_since > linger || peer.say_goodbye();
}

} // namespace ibring
