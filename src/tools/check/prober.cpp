#include "tools/check/prober.hpp"

#include "tools/bench/payload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

namespace ibring::check {
namespace {

using namespace std::chrono_literals;
using verbs::VerbsFabric;

constexpr Time longest_wait = 20s;
/// A fast wire needs the long burst to fill it, and on a busy host only the short one runs undisturbed.
constexpr std::array<std::size_t, 2> reads_in_a_burst{2, 8};
constexpr std::size_t least_samples = 5;

std::vector<std::uint8_t> octets_of(Bytes bytes) {
    const auto* const first = reinterpret_cast<const std::uint8_t*>(bytes.data());
    return {first, first + bytes.size()};
}

bool is_on(const Event& event, PeerId peer, Route route) {
    return event.peer == peer && event.route.local == route.local && event.route.remote == route.remote;
}

double microseconds(Time time) {
    return std::chrono::duration<double, std::micro>(time).count();
}

} // namespace

Prober::Prober(verbs::Discovery& discovery, PeerId self, Time duration)
    : fabric_(verbs::start_fabric(discovery, {}, self)),
      pinned_(fabric_->registrar(), {}, counters_, {}, default_pin_limit(1), nullptr),
      half_(static_cast<std::uint32_t>(
          std::clamp(std::bit_floor(pinned_.limit() / 8 / discovery.rails.size()), page_size(), 512 * kib))),
      memory_(map_pages(2 * std::size_t{half_})), duration_(duration), patterns_(self << 32U) {
    pin_ = pinned_.pin(memory_.get(), 2 * std::size_t{half_}, Access::all);
    if (!pin_) {
        throw Error("", pinned_.last_refusal(), std::string(raise_pin_limit));
    }
}

Card Prober::card() const {
    return {octets_of(fabric_->address()),
            octets_of(Bytes(pin_.registration().remote_key).first(fabric_->capabilities().key_size)),
            reinterpret_cast<std::uintptr_t>(memory_.get()) + half_, half_};
}

void Prober::take_events() {
    while (fabric_->has_events()) {
        const std::optional<Event> event = fabric_->next_event();
        if (!event) {
            return;
        }
        if (event->kind == Event::Kind::connected) {
            links_.push_back(*event);
        } else if (event->kind == Event::Kind::connect_failed) {
            failures_.push_back(*event);
        } else if (event->kind == Event::Kind::link_failed) {
            fabric_->close(event->link);
            std::erase_if(links_, [&](const Event& open) { return open.link == event->link; });
        }
    }
}

void Prober::serve() {
    std::array<Completion, 16> ignored{};
    for (Rail rail = 0; rail < fabric_->capabilities().rails; ++rail) {
        fabric_->poll(rail, ignored);
    }
    take_events();
}

Prober::Path Prober::reach(PeerId peer, const Card& card, Route route) {
    const auto on_route = [&](const Event& event) { return is_on(event, peer, route); };
    const Time deadline = VerbsFabric::now() + longest_wait;
    serve();
    failures_.clear();
    const bool is_new = std::ranges::none_of(links_, on_route);
    fabric_->connect(peer, bytes_of(card.address), route);
    for (; std::ranges::none_of(links_, on_route); serve()) {
        const bool late = VerbsFabric::now() > deadline;
        if (const auto failure = std::ranges::find_if(failures_, on_route); failure != failures_.end()) {
            if (!failure->peer_answers || late) {
                throw Error("", "no link can be made: " + failure->cause, failure->remedy);
            }
            failures_.clear();
            fabric_->connect(peer, bytes_of(card.address), route);
        } else if (late) {
            throw Error("", "no link can be made: the attempt never ends", "");
        }
        std::this_thread::sleep_for(200us);
    }
    const Event& open = *std::find_if(links_.rbegin(), links_.rend(), on_route);
    verbs::Link& link = fabric_->link(open.link);
    const auto target = VerbsFabric::import_key(link, bytes_of(card.key));
    if (!target || card.length == 0) {
        throw Error("", "the peer's key is malformed", "install the same release of ibring on every host");
    }
    if (is_new && open.traits.initiator_speaks_first && open.traits.initiator) {
        fabric_->send(link, {}, {0, false});
    }
    return {link, *target, card.memory, std::min({half_, card.length, open.traits.max_transfer})};
}

void Prober::close_links() {
    serve();
    for (const Event& open : links_) {
        fabric_->close(open.link);
    }
    links_.clear();
}

Time Prober::transfer(const Path& path, Direction direction, std::uint32_t length, std::size_t count) {
    const Buffer buffer{memory_.get(), length, &pin_.registration()};
    const Time start = VerbsFabric::now();
    for (std::size_t posted = 1; posted <= count; ++posted) {
        const Work work{++last_work_, posted == count};
        if (direction == Direction::read) {
            fabric_->read(path.link, buffer, path.memory, path.target, work);
        } else {
            fabric_->write(path.link, buffer, path.memory, path.target, work);
        }
    }
    while (true) {
        Completion completion{};
        const bool ours =
            fabric_->poll(path.link.route.local, {&completion, 1}) == 1 && completion.link == path.link.id;
        const Time taken = VerbsFabric::now() - start;
        if (ours && completion.status != WorkStatus::ok) {
            throw Error("",
                        fmt::format("a {} of {} bytes failed: {}",
                                    direction == Direction::read ? "read" : "write", length,
                                    completion.cause),
                        "");
        }
        if (ours && completion.id == last_work_) {
            return taken;
        }
        if (taken > longest_wait) {
            throw Error("", fmt::format("a transfer of {} bytes never ends", length), "");
        }
        if (taken > 20ms) { // A software device needs this CPU.
            std::this_thread::yield();
        }
    }
}

Time Prober::best_of(const Path& path, Direction direction, std::uint32_t length, std::size_t count) {
    const Time end = VerbsFabric::now() + duration_;
    Time best = Time::max();
    for (std::size_t samples = 0; samples < least_samples || VerbsFabric::now() < end; ++samples) {
        const Time taken = transfer(path, direction, length, count);
        best = std::min(best, taken);
        if (taken > 1s) {
            break;
        }
    }
    return best;
}

void Prober::check_bytes(const Path& path) {
    for (const std::uint32_t wanted : {1U, 61U, 4096U, 4097U, path.length}) {
        const std::span bytes(memory_.get(), std::min(wanted, path.length));
        const auto length = static_cast<std::uint32_t>(bytes.size());
        bench::fill(bytes, ++patterns_);
        transfer(path, Direction::write, length);
        bench::spoil(bytes, patterns_);
        transfer(path, Direction::read, length);
        if (const auto wrong = bench::first_wrong_byte(bytes, patterns_)) {
            throw Error("", fmt::format("WRONG DATA: byte {} of {} came back changed", *wrong, length), "");
        }
    }
}

double Prober::read_round_trip_us(const Path& path) {
    return microseconds(best_of(path, Direction::read, 8, 1));
}

double Prober::write_round_trip_us(const Path& path, std::uint32_t length, bool goes_inline) {
    const std::uint32_t max_inline = std::exchange(path.link.max_inline, goes_inline ? length : 0);
    const Time best = best_of(path, Direction::write, length, 1);
    path.link.max_inline = max_inline;
    return microseconds(best);
}

double Prober::read_gbits(const Path& path) {
    const std::span bytes(memory_.get(), path.length);
    bench::spoil(bytes, patterns_);
    double gbits = 0;
    for (const std::size_t reads : reads_in_a_burst) {
        const Time best = best_of(path, Direction::read, path.length, reads);
        gbits =
            std::max(gbits, 8 * static_cast<double>(path.length * reads) / static_cast<double>(best.count()));
    }
    if (const auto wrong = bench::first_wrong_byte(bytes, patterns_)) {
        throw Error(
            "", fmt::format("WRONG DATA: byte {} of {} came changed at full speed", *wrong, path.length), "");
    }
    return gbits;
}

} // namespace ibring::check
