// Where ibring-status finds a rank: a Unix socket with an abstract name, which needs no file and goes with
// its process. To connect is to ask, so a rank reads nothing, and does nothing while nobody asks.
#pragma once

#include "common/owned.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>

namespace ibring::status {

/// The socket's name says whose it is, so even a rank that cannot answer can be named.
struct SocketName {
    std::uint64_t user = 0;
    std::uint64_t job = 0;
    std::uint64_t rank = 0;
    std::uint64_t process = 0;

    /// From "@ibring-status/...", as /proc/net/unix shows it.
    static std::optional<SocketName> parse(std::string_view text);
    /// Returns the length of the address.
    socklen_t fill(sockaddr_un& address) const;

    auto operator<=>(const SocketName&) const = default;
};

/// The process at the other end of a connected socket, if it is this user's.
std::optional<pid_t> own_process_behind(int socket);

class Listener {
public:
    /// `self` is a PeerId. A rank that cannot listen runs on unseen.
    explicit Listener(std::uint64_t self);

    /// Readable when there is something to `accept`. -1 if nothing listens.
    [[nodiscard]] int descriptor() const { return socket_->get(); }

    // None of these waits for an asker, and two threads may call them at once.

    /// Turns away other users.
    void accept();
    [[nodiscard]] bool is_asked() const { return asked_.load(std::memory_order_relaxed); }
    void answer(std::string_view report);

private:
    void listen_anew();

    SocketName name_;
    std::optional<OwnedDescriptor> socket_; ///< Only the thread that accepts uses it.
    std::mutex mutex_;
    std::list<OwnedDescriptor> askers_;
    std::atomic<bool> asked_ = false;
};

} // namespace ibring::status
