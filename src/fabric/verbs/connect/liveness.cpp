#include "fabric/verbs/connect/liveness.hpp"

#include "fabric/verbs/connect/socket_address.hpp"
#include "fabric/verbs/queues/hardware.hpp"

#include <netinet/tcp.h>
#include <sys/socket.h>

namespace ibring::verbs {
namespace {

constexpr int stream = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
/// A running peer has closed the connection by then.
constexpr Time time_to_answer = std::chrono::seconds(1);
constexpr int keepalive_seconds = 5;

void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

/// For both versions of IP where the host has both.
int make_listener() {
    const int both = socket(AF_INET6, stream, 0);
    if (both < 0) {
        return socket(AF_INET, stream, 0);
    }
    set_option(both, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return both;
}

} // namespace

Liveness::Liveness(bool listening) : listener_(listening ? make_listener() : -1) {
    // Listening binds to a free port, which is at the same place in both kinds of address.
    sockaddr_in6 bound{};
    socklen_t length = sizeof bound;
    if (listener_.get() >= 0 && listen(listener_.get(), SOMAXCONN) == 0 &&
        getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &length) == 0) {
        port_ = ntohs(bound.sin6_port);
    }
}

void Liveness::serve(bool readable) {
    out_of_descriptors_ = false;
    if (readable) {
        const OwnedDescriptor asker(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        // The listener would stay readable, so it sits the next wait out.
        out_of_descriptors_ = asker.get() < 0 && errno != EAGAIN && errno != ECONNABORTED;
    }
}

void Liveness::ask(PeerId peer, const Path& path) {
    if (path.liveness_port == 0 || questions_.contains(peer)) {
        return;
    }
    SocketAddress to(path.liveness_host, path.liveness_port);
    Question& question = questions_.try_emplace(peer, socket(to.get()->sa_family, stream, 0)).first->second;
    const int descriptor = question.socket.get();
    // These end the connection if a stopped peer's host goes away.
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, keepalive_seconds);
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, keepalive_seconds);
    question.asked = monotonic_now();
    if (connect(descriptor, to.get(), sizeof(sockaddr_storage)) != 0 && errno != EINPROGRESS) {
        question.error = errno;
    }
}

Liveness::Verdict Liveness::take_verdict(PeerId peer) {
    const auto found = questions_.find(peer);
    if (found == questions_.end() || monotonic_now() < found->second.asked + time_to_answer) {
        return Verdict::unknown;
    }
    const Verdict verdict = verdict_of(found->second);
    if (verdict != Verdict::stopped) {
        questions_.erase(found);
    }
    return verdict;
}

Liveness::Verdict Liveness::verdict_of(const Question& question) {
    int error = question.error;
    if (error == 0) {
        char byte = 0;
        if (recv(question.socket.get(), &byte, 1, 0) >= 0) {
            return Verdict::running;
        }
        error = errno;
    }
    if (error == ECONNREFUSED || error == ECONNRESET) {
        return Verdict::ended;
    }
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    const bool connected =
        getpeername(question.socket.get(), reinterpret_cast<sockaddr*>(&peer), &length) == 0;
    return error == EAGAIN && connected ? Verdict::stopped : Verdict::unknown;
}

} // namespace ibring::verbs
