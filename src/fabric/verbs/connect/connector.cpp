#include "fabric/verbs/connect/connector.hpp"

#include <fmt/format.h>

namespace ibring::verbs {
namespace {

std::string destination(const LocalPort& local, const Path& path) {
    return local.port.link_layer == LinkLayer::infiniband && path.service == 0 && path.lid != 0
               ? fmt::format("LID {}", path.lid)
               : to_string(path.remote);
}

Failure explain_silence(Failure failure, Liveness::Verdict verdict) {
    switch (verdict) {
    case Liveness::Verdict::stopped:
        failure.peer_answers = true;
        if (failure.unanswered) {
            failure.cause += ", and its process is stopped or very slow";
            failure.remedy = "let that process go on, or end it";
        }
        break;
    case Liveness::Verdict::running:
        if (failure.unanswered) {
            failure.cause += ", although its process is running";
            failure.remedy =
                "check the cables and switches between the two ports, and their partitions or VLANs";
        }
        break;
    case Liveness::Verdict::ended:
        failure.cause += ", and its process seems to have ended";
        failure.remedy = "find out why that rank ended";
        break;
    case Liveness::Verdict::unknown:
        break;
    }
    return failure;
}

} // namespace

// Numbering from the clock puts this fabric's attempts above those of any earlier one in the process.
Connector::Connector(const Services& services)
    : services_(services),
      handshakes_(*this, services.self, wire_version, static_cast<std::uint64_t>(monotonic_now().count()),
                  services.hardware.max_links) {}

void Connector::obey(const Order& order) {
    if (order.kind == Order::Kind::connect) {
        handshakes_.connect(order.peer, order.route, order.paths);
    } else if (order.kind == Order::Kind::confirm) {
        handshakes_.confirm(order.link);
    } else if (order.kind == Order::Kind::proved) {
        handshakes_.proved(order.link);
    } else {
        handshakes_.closed(order.link);
        forget(order.link, nullptr);
    }
}

void Connector::lose(LinkId link, const std::string& cause) {
    report_loss(link, cause);
    handshakes_.fail(link, cause);
}

std::optional<Time> Connector::tick() {
    const auto next = handshakes_.tick();
    return next ? std::optional(*next - now()) : std::nullopt;
}

End Connector::open(const Attempt& attempt) {
    const LocalPort& local = port_of(attempt);
    const Terms terms = local.terms();
    auto link =
        std::make_unique<Link>(attempt.link, local.create_queue_pair(attempt.link), local.extended_posts);
    if (local.adapter.profile.quirks.short_reads_fault) {
        link->short_reads = std::make_unique<ShortReads>(local, link->traits.send_depth);
    }
    const End end{link->queue_pair->qp_num, terms};
    opening_[attempt.link] = std::move(link);
    return end;
}

void Connector::join(const Attempt& attempt, const End& other) {
    const LocalPort& local = port_of(attempt);
    Link& link = *opening_.at(attempt.link);
    bring_up(attempt, link.queue_pair.get(), other);
    if (!attempt.initiator || (attempt.peer == services_.self && !link.twin.queue_pair)) {
        post_empty_receive(local, link.queue_pair.get());
    }
    link.peer = attempt.peer;
    link.route = {attempt.route.local, attempt.route.remote, std::max(other.terms.megabits, 1U)};
    link.max_inline = other.terms.max_inline;
    link.traits = {
        .name = attempt.name,
        .max_inline = other.terms.max_inline,
        .send_depth = link.traits.send_depth,
        .max_transfer = other.terms.max_transfer,
        .initiator = attempt.initiator,
        .initiator_speaks_first = local.is_iwarp(),
        .places_in_order = !services_.hardware.settings.disable.in_order &&
                           ibv_query_qp_data_in_order(link.receiver(), IBV_WR_RDMA_WRITE, 0) == 1,
        .completes_remotely = !local.is_iwarp(),
        .degraded = other.terms.degraded,
    };
    link.proof = {attempt.path.proof_address, attempt.path.proof_key, other.terms.mtu};
    if (attempt.initiator && proof(attempt) == Proof::by_link) {
        link.state = Link::State::proving;
    }
    services_.liveness.forget(attempt.peer);
    if (services_.log.shows(Verbosity::connections)) {
        services_.log.write(fmt::format("link {}: {} queue pair {:#x} {} {} queue pair {:#x}; mtu={} "
                                        "inline={} read_depth={} max_transfer={}",
                                        link.id, local.port.name, link.queue_pair->qp_num,
                                        attempt.initiator ? "to" : "from", destination(local, attempt.path),
                                        other.queue_pair, other.terms.mtu, other.terms.max_inline,
                                        other.terms.read_depth, other.terms.max_transfer));
    }
    services_.handover.notify({.link = std::move(opening_.extract(attempt.link).mapped())});
}

void Connector::announce(LinkId link) {
    services_.handover.notify({.event = {.kind = Event::Kind::connected, .link = link}});
}

void Connector::abandon(LinkId link) {
    if (auto unused = opening_.extract(link)) {
        forget(link, std::move(unused.mapped()));
    } else {
        report_loss(link, "the handshake was not completed");
    }
}

void Connector::report_failure(const Attempt& attempt, const Failure& reported) {
    const Failure failure = explain_silence(reported, services_.liveness.take_verdict(attempt.peer));
    services_.handover.notify({.event = {.kind = Event::Kind::connect_failed,
                                         .peer = attempt.peer,
                                         .route = attempt.route,
                                         .cause = fmt::format("{} (connecting to {})", failure.cause,
                                                              destination(port_of(attempt), attempt.path)),
                                         .remedy = failure.remedy,
                                         .final = failure.final,
                                         .peer_answers = failure.peer_answers}});
}

void Connector::note_failure(const Attempt& attempt, const std::string& cause) {
    if (services_.log.shows(Verbosity::connections)) {
        const LocalPort& local = port_of(attempt);
        services_.log.write(fmt::format("link {}: {} could not accept {}: {}", attempt.link, local.port.name,
                                        destination(local, attempt.path), cause));
    }
}

void Connector::note_degraded(const Attempt& attempt, std::uint16_t mtu) {
    if ((warned_of_mtu_ & only(attempt.route.local)) != 0) {
        return;
    }
    warned_of_mtu_ |= only(attempt.route.local);
    const LocalPort& local = port_of(attempt);
    services_.log.warn(Error(
        local.port.name,
        fmt::format("the path to {} drops packets of the ports' MTU, so links on it use an MTU of {} bytes",
                    destination(local, attempt.path), mtu),
        fmt::format("give every switch port and router on the path the MTU of the hosts' ports, or set "
                    "btl_ibring_mtu to {}",
                    mtu)));
}

void Connector::note_silence(const Attempt& attempt) {
    services_.liveness.ask(attempt.peer, attempt.path);
}

void Connector::want(Event::Kind what) {
    services_.handover.notify({.event = {.kind = what}});
}

void Connector::report_loss(LinkId link, std::string cause) {
    services_.handover.notify(
        {.event = {.kind = Event::Kind::link_failed, .link = link, .cause = std::move(cause)}});
}

Time Connector::now() {
    return monotonic_now();
}

LocalPort& Connector::port_of(const Attempt& attempt) const {
    return services_.hardware.rails.at(attempt.route.local);
}

void Connector::post_empty_receive(const LocalPort& port, ibv_qp* queue_pair) {
    ibv_sge nothing{};
    ibv_recv_wr empty{.sg_list = &nothing, .num_sge = 1}; // siw refuses a receive with no piece.
    ibv_recv_wr* refused = nullptr;
    if (const int error = port.receives ? 0 : ibv_post_recv(queue_pair, &empty, &refused)) {
        throw passing_error(port.port.name, "post a receive", error);
    }
}

} // namespace ibring::verbs
