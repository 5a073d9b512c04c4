#include "mca/status/status_desk.hpp"

#include "common/release.hpp"
#include "mca/modex.hpp"
#include "mca/status/pending_requests.h"

#include <fmt/format.h>

#include <cerrno>

namespace ibring::mca {
namespace {

using status::RankReport;

/// A program that polls makes a pass more often than this, even where ranks share a core.
constexpr Time wait_for_a_pass = std::chrono::milliseconds(250);
/// It looks for questions on only some passes, so one that polls seldom may not get to them.
constexpr Time longest_deferral = std::chrono::seconds(2);

std::uint64_t in_milliseconds(Time time) {
    return static_cast<std::uint64_t>(std::chrono::duration_cast<std::chrono::milliseconds>(time).count());
}

/// Open MPI's collectives use negative tags. Those of the blocking ones are the same in every series.
std::string describe_request(const ibring_pending_request& request) {
    constexpr int first_collective = -10;
    constexpr std::array collectives{"Allgather",      "Allgatherv",
                                     "Allreduce",      "Alltoall",
                                     "Alltoallv",      "Alltoallw",
                                     "Barrier",        "Bcast",
                                     "Exscan",         "Gather",
                                     "Gatherv",        "Reduce",
                                     "Reduce_scatter", "Reduce_scatter_block",
                                     "Scan",           "Scatter",
                                     "Scatterv"};
    const std::string message = request.is_send ? "the receipt of a message" : "a message";
    if (request.tag >= 0) {
        return fmt::format("{} with tag {}", message, request.tag);
    }
    const auto index = static_cast<std::size_t>(first_collective - request.tag);
    return request.tag == -1            ? message + " with any tag"
           : index < collectives.size() ? fmt::format("{} of MPI_{}", message, collectives[index])
                                        : message + " of a collective";
}

std::string describe_backlog(const PeerSnapshot& peer) {
    return fmt::format("an answer to {} messages, {} transfers and {} atomics (peer {})",
                       peer.messages_waiting + peer.records_unacknowledged, peer.transfers, peer.atomics,
                       peer.state);
}

} // namespace

StatusDesk::StatusDesk(const Job& job, Engine& engine, AnyFabric& fabric)
    : job_(job), engine_(engine), fabric_(fabric), listener_(job.self), traffic_seen_(fabric.now()) {}

void StatusDesk::program_looks(Time now) {
    note_traffic(now);
    if (listener_.is_asked()) [[unlikely]] {
        RankReport answer = report(now);
        add_requests(answer);
        listener_.answer(encode(answer));
        deferral_.reset();
    }
}

std::optional<Time> StatusDesk::stand_in_looks(Time now) {
    note_traffic(now);
    if (!listener_.is_asked()) {
        return std::nullopt;
    }
    const unsigned passes = engine_.snapshot().passes;
    if (!deferral_ || deferral_->passes != passes) {
        deferral_ = {deferral_ ? deferral_->since : now, now, passes};
    }
    const Time due = std::min(deferral_->last_pass + wait_for_a_pass, deferral_->since + longest_deferral);
    if (now < due) {
        return due - now;
    }
    deferral_.reset();
    listener_.answer(encode(report(now)));
    return std::nullopt;
}

void StatusDesk::answer_alone() {
    listener_.accept();
    if (listener_.is_asked()) {
        listener_.answer(encode(report(fabric_.now())));
    }
}

void StatusDesk::note_traffic(Time now) {
    const Counters& count = job_.counters;
    const std::uint64_t traffic = count.ring_sends + count.queue_sends + count.ring_receives +
                                  count.queue_receives + count.gets + count.puts + count.atomics +
                                  count.message_atomics;
    if (traffic != traffic_) {
        traffic_ = traffic;
        traffic_seen_ = now;
    }
}

RankReport StatusDesk::report(Time now) const {
    const Snapshot snapshot = engine_.snapshot();
    RankReport report{.release = release_name(),
                      .host = job_.reporter.host,
                      .program = program_invocation_short_name,
                      .clock = in_milliseconds(now),
                      .passes = snapshot.passes,
                      .away = in_milliseconds(std::max(now - snapshot.last_progress, Time{})),
                      .quiet = in_milliseconds(now - traffic_seen_),
                      .peers = snapshot.peers.size()};
    for (const CounterInfo& counter : counter_table) {
        report.counters[std::string(counter.name)] = job_.counters.*counter.field;
    }
    for (Rail rail = 0; rail < snapshot.rails_down.size(); ++rail) {
        report.rails.push_back({fabric_.rail_name(rail), snapshot.rails_down[rail] ? "down" : "up"});
    }
    for (const PeerSnapshot& peer : snapshot.peers) {
        for (const LinkSnapshot& link : peer.links) {
            if (report.links.size() < RankReport::most_links) {
                report.links.push_back(
                    {peer.id, report.rails[link.route.local].port,
                     std::string(link.degraded && link.state == "open" ? "degraded" : link.state)});
            }
        }
        if (peer.waiting_since && report.waits.size() < RankReport::most_waits / 2) {
            report.waits.push_back({.peer = peer.id,
                                    .what = describe_backlog(peer),
                                    .name = in_milliseconds(*peer.waiting_since),
                                    .age = in_milliseconds(now - *peer.waiting_since)});
        }
    }
    return report;
}

void StatusDesk::add_requests(RankReport& report) const {
    std::array<ibring_pending_request, RankReport::most_waits> requests{};
    const std::size_t count = ibring_pending_requests(requests.data(), requests.size() - report.waits.size());
    for (const ibring_pending_request& request : std::span(requests).first(count)) {
        report.waits.push_back(
            {.peer = request.has_peer ? PeerId{request.job} << 32U | request.rank : RankReport::Wait::anyone,
             .what = describe_request(request),
             .name = request.name});
    }
    for (RankReport::Wait& wait : report.waits) {
        // To ask about any other peer might wait for its host.
        if (engine_.find_peer(wait.peer) != nullptr) {
            wait.host = announcement_of(wait.peer).value_or(Announcement{}).host;
        }
    }
}

} // namespace ibring::mca
