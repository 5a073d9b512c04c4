#include "memory/host/rendezvous.hpp"

#include "common/os.hpp"
#include "ibring/error.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <system_error>

namespace ibring {
namespace {

using SteadyClock = std::chrono::steady_clock;

Error no_socket() {
    return {"", fmt::format("no socket can be made ({})", std::generic_category().message(errno)),
            "raise the limit on open files (ulimit -n), and allow Unix sockets"};
}

Rendezvous::File own_or_throw(int descriptor) {
    if (descriptor < 0) {
        throw no_socket();
    }
    return std::make_unique<OwnedDescriptor>(descriptor);
}

Rendezvous::File local_socket() {
    return own_or_throw(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

class AbstractAddress {
public:
    explicit AbstractAddress(const std::string& name)
        : length_(name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    [[nodiscard]] socklen_t size() const {
        return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length_);
    }

private:
    sockaddr_un address_{.sun_family = AF_UNIX};
    std::size_t length_;
};

/// A seat's number, with room for one descriptor beside it.
struct SeatMessage {
    SeatMessage() = default;
    SeatMessage(const SeatMessage&) = delete;
    SeatMessage& operator=(const SeatMessage&) = delete;

    std::uint32_t seat = 0;
    iovec body{&seat, sizeof seat};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

/// Abstract sockets have no permissions, so each end checks the other.
bool is_own_user(int connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) {
        return false;
    }
    // A user namespace shows every user that it does not know under this one number.
    return !in_user_namespace() || std::to_string(peer.uid) != first_line("/proc/sys/kernel/overflowuid");
}

bool send_seat(int connection, std::uint32_t seat, int file) {
    SeatMessage message;
    message.seat = seat;
    cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof file);
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    return sendmsg(connection, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

} // namespace

Rendezvous::Rendezvous(const std::string& name, std::uint32_t seats, const std::function<File()>& make_file,
                       std::chrono::milliseconds patience) {
    const AbstractAddress address(name);
    const auto deadline = SteadyClock::now() + patience;
    // A round fails if another process has taken the name and does not listen yet, or has just died.
    do {
        File socket = local_socket();
        if (connect(socket->get(), address.get(), address.size()) == 0) {
            if (!is_own_user(socket->get())) {
                throw Error("", fmt::format("the socket @{} belongs to another user", name),
                            "find its process with ss -xlp");
            }
            if (receive_seat(socket->get(), deadline)) {
                return;
            }
        } else if (bind(socket->get(), address.get(), address.size()) == 0 &&
                   listen(socket->get(), SOMAXCONN) == 0) {
            file_ = make_file();
            start_serving(std::move(socket), seats);
            return;
        } else if (errno != EADDRINUSE) {
            throw no_socket();
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    } while (SteadyClock::now() < deadline);
    throw Error("", fmt::format("no rank answered on the socket @{} within {} ms", name, patience.count()),
                "look for a stopped rank on this host");
}

Rendezvous::~Rendezvous() {
    if (server_.joinable()) {
        eventfd_write(stop_->get(), 1);
        server_.join();
    }
}

bool Rendezvous::receive_seat(int connection, SteadyClock::time_point deadline) {
    pollfd readable{connection, POLLIN};
    while (poll(&readable, 1, 10) <= 0 && SteadyClock::now() < deadline) {
    }
    SeatMessage message;
    const ssize_t length = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    const cmsghdr* const rights = length > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
        return false;
    }
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof file);
    file_ = std::make_unique<OwnedDescriptor>(file);
    seat_ = message.seat;
    return true;
}

void Rendezvous::start_serving(File listener, std::uint32_t seats) {
    stop_ = own_or_throw(eventfd(0, EFD_CLOEXEC));
    const SignalsBlocked blocked;
    server_ = std::thread([this, seats, socket = std::move(listener)] {
        pthread_setname_np(pthread_self(), "ibring-host");
        serve(socket->get(), seats);
    });
}

void Rendezvous::serve(int listener, std::uint32_t seats) const {
    for (std::uint32_t next = 1; next < seats;) {
        std::array<pollfd, 2> ready{{{stop_->get(), POLLIN}, {listener, POLLIN}}};
        poll(ready.data(), ready.size(), -1);
        if (ready[0].revents != 0) {
            return;
        }
        const OwnedDescriptor connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
        if (connection.get() < 0 && errno != EAGAIN && errno != ECONNABORTED) {
            return; // Those still to come will share a file among themselves.
        }
        if (connection.get() >= 0 && is_own_user(connection.get()) &&
            send_seat(connection.get(), next, file())) {
            ++next;
        }
    }
}

} // namespace ibring
