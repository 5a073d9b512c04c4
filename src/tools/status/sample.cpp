#include "tools/status/sample.hpp"

#include "common/os.hpp"
#include "common/text.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <set>
#include <sstream>

namespace ibring::status {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t longest_report = 1 << 20;

struct Process {
    char state = '?';
    pid_t parent = 0;
};

Process process_of(pid_t id) {
    // The line reads "id (name) state parent ...", and the name may hold anything.
    std::ostringstream whole;
    whole << std::ifstream(fmt::format("/proc/{}/stat", id)).rdbuf();
    const std::string line = whole.str();
    Process process;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> process.state >> process.parent;
    return process;
}

bool descends(pid_t id, const std::vector<pid_t>& ancestors) {
    for (; id > 0; id = process_of(id).parent) {
        if (std::ranges::count(ancestors, id) != 0) {
            return true;
        }
    }
    return ancestors.empty();
}

std::set<SocketName> own_sockets() {
    std::set<SocketName> names;
    std::ifstream sockets("/proc/net/unix");
    for (std::string line; std::getline(sockets, line);) {
        const auto name = SocketName::parse(std::string_view(line).substr(line.rfind(' ') + 1));
        if (name && name->user == geteuid()) {
            names.insert(*name);
        }
    }
    return names;
}

/// A question to one rank. All are put before any is awaited, so silent ranks share one time-out.
class Question {
public:
    explicit Question(const SocketName& name)
        : name_(name), socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
          process_(static_cast<pid_t>(name.process)) {
        sockaddr_un address{};
        const socklen_t length = name.fill(address);
        connected_ = connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
        if (connected_) {
            const std::optional<pid_t> process = own_process_behind(socket_.get());
            is_a_rank_ = process.has_value();
            process_ = process.value_or(0);
        } else {
            is_a_rank_ = errno != ECONNREFUSED; // Otherwise, earlier questions still lie unread.
        }
    }

    [[nodiscard]] const SocketName& name() const { return name_; }
    /// False if it has just ended, or is another user's process under this user's name.
    [[nodiscard]] bool is_a_rank() const { return is_a_rank_; }

    /// Empty if the rank has ended meanwhile.
    std::optional<RankSample> await(Clock::time_point deadline) {
        const char state = process_of(process_).state;
        const bool stopped = state == 'T' || state == 't';
        std::string text;
        const bool ended = connected_ && read_all(text, stopped ? Clock::now() : deadline);
        if (text.empty() && ended) {
            return std::nullopt;
        }
        if (text.empty()) {
            return RankSample{
                {},
                stopped ? "it is stopped, by a signal or a debugger"
                : state == '?'
                    ? "its socket is stale: the rank has ended, and a child holds it open"
                    : "it does not answer, so it is stuck in ibring or in the kernel, or starved of CPU",
                true};
        }
        auto decoded = decode(text);
        if (auto* const report = std::get_if<RankReport>(&decoded)) {
            return RankSample{std::move(*report)};
        }
        return RankSample{{}, std::get<std::string>(decoded)};
    }

private:
    /// True if the other end has closed.
    bool read_all(std::string& text, Clock::time_point deadline) {
        std::array<char, 16384> block{};
        pollfd wait{socket_.get(), POLLIN, 0};
        while (text.size() < longest_report) {
            const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
            if (poll(&wait, 1, static_cast<int>(std::max<std::int64_t>(left, 0))) <= 0) {
                return false;
            }
            const ssize_t got = read(socket_.get(), block.data(), block.size());
            if (got <= 0) {
                return true;
            }
            text.append(block.data(), static_cast<std::size_t>(got));
        }
        return false;
    }

    SocketName name_;
    OwnedDescriptor socket_;
    pid_t process_;
    bool connected_ = false;
    bool is_a_rank_ = false;
};

} // namespace

Sample take_sample(const std::vector<pid_t>& ancestors, std::chrono::milliseconds patience) {
    std::list<Question> questions;
    for (const SocketName& name : own_sockets()) {
        if (descends(static_cast<pid_t>(name.process), ancestors) &&
            !questions.emplace_back(name).is_a_rank()) {
            questions.pop_back();
        }
    }
    Sample sample;
    const Clock::time_point deadline = Clock::now() + patience;
    for (Question& question : questions) {
        const std::optional<RankSample> rank = question.await(deadline);
        if (!rank) {
            continue;
        }
        sample.ranks[question.name()] = *rank;
        for (const RankReport::Rail& rail :
             rank->report ? rank->report->rails : std::vector<RankReport::Rail>()) {
            if (!sample.ports.contains(rail.port)) {
                sample.ports[rail.port] = tools::read_port_counters(rail.port);
            }
        }
    }
    return sample;
}

} // namespace ibring::status
