#include "status/listener.hpp"

#include "common/text.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cstddef>

namespace ibring::status {
namespace {

constexpr std::string_view first_part = "@ibring-status";
constexpr std::size_t most_askers = 8;

} // namespace

std::optional<SocketName> SocketName::parse(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '/');
    if (parts.size() != 5 || parts[0] != first_part) {
        return std::nullopt;
    }
    SocketName name;
    std::size_t index = 0;
    for (std::uint64_t* const field : {&name.user, &name.job, &name.rank, &name.process}) {
        const auto number = parse_number(parts[++index]);
        if (!number) {
            return std::nullopt;
        }
        *field = *number;
    }
    return name;
}

socklen_t SocketName::fill(sockaddr_un& address) const {
    const std::string text = fmt::format("{}/{}/{}/{}/{}", first_part, user, job, rank, process);
    address = {.sun_family = AF_UNIX};
    const std::size_t length = text.copy(address.sun_path, sizeof address.sun_path);
    address.sun_path[0] = '\0';
    return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
}

std::optional<pid_t> own_process_behind(int socket) {
    ucred other{};
    socklen_t length = sizeof other;
    const bool own =
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &length) == 0 && other.uid == geteuid();
    return own ? std::optional(other.pid) : std::nullopt;
}

Listener::Listener(std::uint64_t self)
    : name_{geteuid(), self >> 32U, self & UINT32_MAX, static_cast<std::uint64_t>(getpid())} {
    listen_anew();
}

void Listener::listen_anew() {
    socket_.reset(); // First, to free its name and its number.
    const int number = socket_.emplace(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)).get();
    sockaddr_un address{};
    const socklen_t length = name_.fill(address);
    if (bind(number, reinterpret_cast<const sockaddr*>(&address), length) != 0 ||
        listen(number, most_askers) != 0) {
        socket_.emplace(-1);
    }
}

void Listener::accept() {
    std::list<OwnedDescriptor> asker;
    if (asker.emplace_back(accept4(descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)).get() < 0) {
        // Out of descriptors, the socket would stay readable, and its thread would spin. A new one has no
        // askers.
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
            listen_anew();
        }
        return;
    }
    if (!own_process_behind(asker.front().get())) {
        return;
    }
    const std::lock_guard lock(mutex_);
    askers_.splice(askers_.end(), asker);
    if (askers_.size() > most_askers) {
        askers_.pop_front();
    }
    asked_ = true;
}

void Listener::answer(std::string_view report) {
    const std::lock_guard lock(mutex_);
    for (const OwnedDescriptor& asker : askers_) {
        send(asker.get(), report.data(), report.size(), MSG_NOSIGNAL);
    }
    askers_.clear();
    asked_ = false;
}

} // namespace ibring::status
