#include "fabric/verbs/connect/service.hpp"

#include "common/os.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <system_error>

namespace ibring::verbs {
namespace {

LinkId link_of(const ibv_async_event& event) {
    return static_cast<LinkId>(reinterpret_cast<std::uintptr_t>(event.element.qp->qp_context));
}

} // namespace

Service::Service(const Connector::Services& services, Address& address)
    : services_(services),
      connector_(address.connector == ConnectorChoice::ud ? make_ud_connector(services, address)
                                                          : make_cm_connector(services, address)) {
    try {
        const SignalsBlocked blocked; // The application's signals are not ours to take.
        thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& error) {
        throw Error("", fmt::format("cannot start the connection thread: {}", error.what()),
                    "raise the limit on processes with ulimit -u");
    }
}

Service::~Service() {
    services_.handover.order({Order::Kind::stop});
    thread_.join();
}

void Service::run() {
    pthread_setname_np(pthread_self(), "ibring-verbs");
    // A port that went down since discovery told nobody.
    for (Rail rail = 0; rail < services_.hardware.rails.size(); ++rail) {
        set_rail(rail, services_.hardware.rails[rail].is_active(), "the port is down");
    }
    for (bool running = true; running;) {
        try {
            running = step();
        } catch (const std::exception& error) {
            // An attempt that this interrupted ends at its deadline, and is reported then.
            if (services_.log.shows(Verbosity::connections)) {
                services_.log.write(error.what());
            }
        }
    }
}

bool Service::step() {
    const std::optional<Time> wait = connector_->tick();
    auto& adapters = services_.hardware.adapters;
    std::vector<pollfd> watched{{services_.handover.descriptor(), POLLIN, 0},
                                {services_.liveness.descriptor(), POLLIN, 0}};
    constexpr std::size_t first_adapter = 2;
    for (const Adapter& adapter : adapters) {
        watched.push_back({adapter.dead ? -1 : adapter.context->async_fd, POLLIN, 0});
    }
    for (const int descriptor : connector_->descriptors()) {
        watched.push_back({descriptor, POLLIN, 0});
    }
    const auto milliseconds =
        wait ? std::chrono::ceil<std::chrono::milliseconds>(std::max(*wait, Time{})).count() : -1;
    poll(watched.data(), watched.size(), static_cast<int>(milliseconds));

    const auto is_ready = [](const pollfd& entry) { return entry.revents != 0; };
    services_.liveness.serve(is_ready(watched[1]));
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        if (is_ready(watched[first_adapter + i])) {
            read_events(adapters[i]);
        }
    }
    // One order a turn: a long list of them must not keep the peers' answers waiting.
    const auto order = is_ready(watched[0]) ? services_.handover.take_order() : std::nullopt;
    if (order) {
        if (order->kind == Order::Kind::stop) {
            return false;
        }
        obey(*order);
    }
    // An order can take long. What came meanwhile is read before anything expires.
    if (order || std::ranges::any_of(std::span(watched).subspan(first_adapter + adapters.size()), is_ready)) {
        connector_->serve();
    }
    return true;
}

void Service::obey(const Order& order) {
    if (order.kind == Order::Kind::queue_broken) {
        kill(services_.hardware.rails[order.route.local].adapter, "the completion queue cannot be polled");
    } else {
        connector_->obey(order);
    }
}

void Service::read_events(Adapter& adapter) {
    ibv_async_event event{};
    while (ibv_get_async_event(adapter.context.get(), &event) == 0) {
        handle(adapter, HeldEvent(&event));
    }
    if (errno != EAGAIN && errno != EINTR) {
        kill(adapter, "the device was removed");
    }
}

void Service::handle(Adapter& adapter, HeldEvent held) {
    const ibv_async_event& event = *held;
    const std::string cause = fmt::format("the device reports \"{}\"", ibv_event_type_str(event.event_type));
    switch (event.event_type) {
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_GID_CHANGE:
        for (Rail rail = 0; rail < services_.hardware.rails.size(); ++rail) {
            LocalPort& local = services_.hardware.rails[rail];
            if (&local.adapter != &adapter || local.port.number != event.element.port_num) {
                continue;
            }
            ++local.address_changes;
            if (event.event_type != IBV_EVENT_GID_CHANGE) {
                set_rail(rail, event.event_type == IBV_EVENT_PORT_ACTIVE && !adapter.dead,
                         "the port went down");
            }
        }
        break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        kill(adapter, cause);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: {
        const LinkId link = link_of(event);
        held.reset(); // This very thread destroys a queue pair that it has not handed over.
        connector_->lose(link, cause);
        break;
    }
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        adapter.reports_last_receive = true;
        services_.handover.note_last_receive(link_of(event));
        break;
    default:
        if (services_.log.shows(Verbosity::connections)) {
            services_.log.write(fmt::format("{}: {}", adapter.name, cause));
        }
    }
}

void Service::kill(Adapter& adapter, const std::string& cause) {
    adapter.dead = true;
    for (Rail rail = 0; rail < services_.hardware.rails.size(); ++rail) {
        if (&services_.hardware.rails[rail].adapter == &adapter) {
            set_rail(rail, false, cause);
        }
    }
}

void Service::set_rail(Rail rail, bool up, const std::string& cause) {
    if (up == ((rails_up_ & only(rail)) != 0)) {
        return;
    }
    rails_up_ ^= only(rail);
    services_.handover.notify({.event = {.kind = up ? Event::Kind::rail_up : Event::Kind::rail_down,
                                         .route = {rail},
                                         .cause = up ? "" : cause}});
}

} // namespace ibring::verbs
