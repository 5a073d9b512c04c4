#include "adapter/engine.hpp"

#include "adapter/context.hpp"
#include "adapter/queue_pair.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace model {
namespace {

using namespace std::chrono_literals;

std::uint16_t claim(std::atomic<std::uint32_t>& count) {
    const std::uint32_t index = count++;
    if (index >= Subnet::max_processes) {
        die("one launcher serves at most " + std::to_string(Subnet::max_processes) + " processes and ports");
    }
    return static_cast<std::uint16_t>(index);
}

void print_counts() {
    const Engine& engine = Engine::instance();
    const Counts& counts = engine.counts;
    if (engine.pid == getpid() && engine.net.ports[port_id(this_host(), 0, 1)].stats) {
        std::string line = "model host=" + host_name(this_host());
        for (const auto& [name, value] : {std::pair{"requests", counts.requests},
                                          {"inline_requests", counts.inline_requests},
                                          {"atomics", counts.atomics},
                                          {"shared_receives", counts.shared_receives},
                                          {"completions", counts.completions},
                                          {"registrations", counts.registrations},
                                          {"relaxed_registrations", counts.relaxed_registrations},
                                          {"not_ready", counts.not_ready},
                                          {"lost_datagrams", counts.lost_datagrams},
                                          {"most_queue_pairs", counts.most_queue_pairs},
                                          {"most_pinned", counts.most_pinned}}) {
            line += std::string(" ") + name + "=" + std::to_string(value);
        }
        std::fprintf(stderr, "%s\n", line.c_str());
    }
}

} // namespace

Subnet& subnet() {
    const char* folder = std::getenv(folder_variable);
    if (folder == nullptr) {
        die("start this program with scripts/model");
    }
    static Subnet& mapped = Subnet::map(folder);
    return mapped;
}

unsigned this_host() {
    const char* name = std::getenv(host_variable);
    return name == nullptr ? 0 : host_named(name).value_or(0);
}

std::uint64_t whole_pages(std::uint64_t address, std::uint64_t length) {
    const auto page = static_cast<std::uint64_t>(getpagesize());
    return (address % page + length + page - 1) / page * page;
}

Engine& Engine::instance() {
    static auto* const engine = new Engine;
    return *engine;
}

Engine::Engine() : net(subnet()), pid(getpid()), index(claim(net.process_count)), self(net.processes[index]) {
    self.pid = pid;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // Peers copy to and from this process.
    std::atexit(print_counts);

    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    std::thread([this] { run(); }).detach();
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
}

bool Engine::pin(std::uint64_t bytes) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (counts.pinned + bytes > limit.rlim_cur) {
        return false;
    }
    counts.pinned += bytes;
    counts.most_pinned = std::max(counts.most_pinned, counts.pinned);
    return true;
}

Attachment& Engine::attach(PortId port) {
    Attachment& attachment = attachments_[port % attachments_.size()];
    if (attachment.inbox == nullptr) {
        attachment.inbox_index = claim(net.inbox_count);
        attachment.inbox = &net.inboxes[attachment.inbox_index];
        attachment.inbox->touch();
        *std::ranges::find_if(attached_, [](const auto& entry) { return entry == nullptr; }) = &attachment;
    }
    return attachment;
}

void Engine::add(QueuePair& queue_pair) {
    queue_pairs_[queue_pair.qp_num] = &queue_pair;
    counts.most_queue_pairs = std::max<std::uint64_t>(counts.most_queue_pairs, queue_pairs_.size());
}

void Engine::remove(QueuePair& queue_pair) {
    queue_pairs_.erase(queue_pair.qp_num);
    std::erase(active_, &queue_pair);
}

void Engine::activate(QueuePair& queue_pair) {
    if (!queue_pair.active) {
        queue_pair.active = true;
        active_.push_back(&queue_pair);
        any_active_.store(true, std::memory_order_relaxed);
    }
}

bool Engine::has_work() const {
    for (const auto* entry = attached_.data(); *entry != nullptr; ++entry) {
        if (entry->load()->inbox->front() != nullptr) {
            return true;
        }
    }
    return any_active_.load(std::memory_order_relaxed);
}

bool Engine::take_packets(Attachment& attachment) {
    constexpr int batch = 64;
    Inbox& inbox = *attachment.inbox;
    Time now{};
    int taken = 0;
    for (const Packet* packet = nullptr; taken < batch && (packet = inbox.front()) != nullptr; ++taken) {
        const auto found = queue_pairs_.find(packet->to);
        QueuePair* target = found == queue_pairs_.end() ? nullptr : found->second;
        if (target != nullptr && !attachment.partly_placed) {
            const Responder::Start start = target->responder.begin(*packet);
            attachment.partly_placed = start != Responder::Start::nothing;
            if (start == Responder::Start::backwards) {
                break; // The program gets a look at the write without its first bytes.
            }
        }
        if (now < packet->due) {
            now = Clock::now();
        }
        if (now < packet->due) {
            break;
        }
        if (target != nullptr) {
            target->responder.arrive(*packet, attachment.partly_placed);
        }
        attachment.partly_placed = false;
        inbox.pop(*packet);
        ++packets_taken_;
    }
    return taken != 0;
}

bool Engine::work() {
    bool moved = false;
    for (const auto* entry = attached_.data(); *entry != nullptr; ++entry) {
        moved = take_packets(**entry) || moved;
    }
    std::erase_if(active_, [&](QueuePair* queue_pair) {
        moved = queue_pair->responder.retry() || moved;
        moved = queue_pair->requester.advance() || moved;
        queue_pair->active = queue_pair->responder.is_waiting() || queue_pair->requester.is_awaited();
        return !queue_pair->active;
    });
    any_active_.store(!active_.empty(), std::memory_order_relaxed);
    return moved;
}

/// Looks after requests that nobody waits for, and those whose peer is slow. True if any is unfinished.
bool Engine::supervise() {
    bool unfinished = false;
    for (const auto& [number, queue_pair] : queue_pairs_) {
        unfinished = queue_pair->requester.supervise() || unfinished;
    }
    return unfinished;
}

void Engine::run() {
    constexpr Duration tick = 1ms;
    constexpr Duration short_tick = 50us;
    constexpr Duration supervision = 10ms;
    pthread_setname_np(pthread_self(), "model");

    enum class State { awake, drowsy, asleep } state = State::awake;
    Duration pause = tick;
    Time next_supervision{};
    std::uint64_t traffic_seen = 0;
    for (;;) {
        const bool rung = self.doorbell.wait(state == State::asleep ? Duration{} : pause);
        const bool unattended = !polled_.exchange(false) || rung;
        bool moved = false;
        for (bool more = unattended; more && has_work();) {
            const std::lock_guard guard(*this);
            more = work();
            moved = moved || more;
            more = more && !polled_;
        }
        // What is left is due soon, unless it has been stuck for a while.
        const bool hurry = unattended && has_work() && !polled_;
        pause = !hurry ? tick : moved || rung ? short_tick : std::min(2 * pause, tick);

        if (!rung && state == State::awake && Clock::now() < next_supervision) {
            continue;
        }
        const std::lock_guard guard(*this);
        for (Context* context : contexts) {
            context->report_changes();
        }
        if (state == State::awake && Clock::now() < next_supervision) {
            continue;
        }
        next_supervision = Clock::now() + supervision;
        const std::uint64_t traffic = packets_taken_ + counts.requests;
        const bool idle = !supervise() && !has_work() && traffic == traffic_seen;
        traffic_seen = traffic;
        state = !idle ? State::awake : state == State::drowsy ? State::asleep : State::drowsy;
        self.doorbell.set_asleep(idle);
    }
}

} // namespace model
