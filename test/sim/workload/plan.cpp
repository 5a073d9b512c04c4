#include "sim/workload/plan.hpp"

#include "config/parameters.hpp"
#include "sim/cluster/cluster.hpp"

namespace ibring::sim {
namespace {

Device random_device(Random& random) {
    Device device =
        random.pick<Device>({infiniband, infiniband, roce, roce, roce, iwarp, iwarp, shared_memory});
    if (random.one_in(2)) {
        device.max_inline = random.pick<std::uint32_t>({0, 0, 24, 60, 80, 220, 512});
    }
    if (random.one_in(4)) {
        device.max_transfer = random.pick<std::uint32_t>({4 * kib, 5000, 16 * kib});
    }
    if (!device.shared_memory) {
        device.shared_receives &= !random.one_in(4);
        device.atomics &= !random.one_in(4);
        device.completions_pass_reads ^= random.one_in(4);
        device.reports_disconnects |= random.one_in(4);
        device.datagram_size = device.iwarp ? 0 : random.pick<std::uint32_t>({0, 256, 1024});
        device.max_links = random.pick<std::size_t>({SIZE_MAX, SIZE_MAX, SIZE_MAX, 2, 4});
    }
    return device;
}

Model random_model(Random& random) {
    Model model{random_device(random)};
    model.timing.latency = random.pick<Time>({200ns, 1us, 1us, 20us});
    model.timing.retry_timeout = random.pick<Time>({5ms, 60ms, 500ms, 2s});
    if (model.device.iwarp && random.one_in(2)) {
        model.timing.retry_timeout = 15min; // TCP's
    }
    model.mischief.jitter = random.pick<Time>({0ns, 200ns, 2us, 10us});
    model.mischief.hiccup = random.pick<Time>({0ns, 20us, 200us});
    model.mischief.fragments = !random.one_in(8);
    if (!model.device.shared_memory) {
        model.mischief.lost_handshakes = random.pick<std::uint32_t>({0, 0, 0, 8, 3});
    }
    if (model.device.datagram_size != 0) {
        model.mischief.lost_datagrams = random.pick<std::uint32_t>({0, 0, 20, 4});
    }
    model.mischief.failed_registrations = random.pick<std::uint32_t>({0, 0, 0, 0, 20, 3});
    return model;
}

Settings random_settings(Random& random, std::size_t eager_limit) {
    Settings s;
    s.eager_limit = eager_limit;
    s.send_depth = random.pick({16, 16, 24, 128});
    s.signal_interval = random.pick({1, 4, 32, 1000});
    s.receive_window = random.pick({1, 2, 4, 16});
    s.receive_buffers_min = random.pick({2, 2, 4, 16});
    s.receive_buffers_max = s.receive_buffers_min + random.pick({0, 2, 32});
    s.cq_size = s.receive_buffers_max + random.pick({64, 200, 8192, 8192});
    s.send_buffers_min = random.pick({1, 1, 4});
    s.send_buffers_max = s.send_buffers_min + random.pick({0, 2, 60});
    s.ring_size = random.pick({kib, kib, kib + 64, 4 * kib, 12 * kib, 64 * kib});
    s.max_rings = random.pick({0, 1, 1, 2, 16, 16});
    s.ring_threshold = random.pick({0, 1, 4, 16});
    s.link_threshold = random.pick({0, 2, 16, 1000});
    s.burst_limit = random.pick({0, 0, 6000, 512 * kib});
    s.progress_thread = !random.one_in(8);
    s.chunk_size = random.pick({4 * kib, 4 * kib, 5000, 16 * kib, 512 * kib});
    s.pipeline_depth = random.pick({1, 2, 6});
    s.rendezvous = random.one_in(4) ? RendezvousMode::write : RendezvousMode::read;
    s.cache = random.one_in(3) ? CacheMode::off : CacheMode::hooks;
    s.cache_entries = random.pick({1, 3, 1024});
    s.cache_bytes = random.pick({0, 0, 32 * kib});
    validate(s);
    return s;
}

/// Every rank is on subnet 0, though not always with its nearest port.
std::vector<Port> random_ports(Random& random, std::size_t most) {
    std::vector<Port> ports(random.one_in(4) ? random.between(1, most) : most);
    const bool one_subnet = ports.size() == 2 && most == 2 && random.one_in(8);
    for (std::size_t index = 0; index < ports.size(); ++index) {
        ports[index] = {static_cast<std::uint8_t>(one_subnet ? 0 : index),
                        random.pick<std::uint32_t>({10'000, 100'000, 100'000})};
    }
    if (random.one_in(4)) {
        random.shuffle(std::span(ports));
    }
    return ports;
}

/// Each link with a receive queue of its own needs entries and buffers. A rank without them rightly fails.
void make_room_for_links(Settings& s, std::size_t links, bool pin_buffers_at_start) {
    if (pin_buffers_at_start) {
        s.receive_window = std::min<std::size_t>(s.receive_window, 2);
        s.receive_buffers_min = s.receive_buffers_max = links * (s.receive_window + wire::control_credits);
    }
    s.cq_size += 2 * links * (2 + wire::control_credits);
}

/// Within a quarter of the least that the transport accepts.
std::size_t lowest_pin_limit(const Model& model, ProcessSpec spec) {
    for (spec.pin_limit = 32 * kib;; spec.pin_limit += spec.pin_limit / 4) {
        try {
            Cluster(model).add(spec);
            return spec.pin_limit;
        } catch (const Error&) {
            if (spec.pin_limit > 64 * mib) {
                throw;
            }
        }
    }
}

} // namespace

Plan::Plan(Random& random) : model(random_model(random)) {
    const bool reconnects = !model.device.shared_memory;
    const std::size_t eager_limit = random.pick({256, 256, 1000, 2 * kib, 8 * kib + 64, 20 * kib});
    const std::size_t rails = reconnects ? random.pick({1, 1, 2, 2, 3}) : 1;
    const std::uint64_t wrap = std::uint64_t{1} << random.pick({16, 32, 32});
    const std::uint64_t first_sequence = random.one_in(2) ? 0 : wrap - random.below(100);

    ranks.resize(random.pick({2, 2, 3, 3, 4, 6}));
    const bool alike = random.one_in(2);
    const Settings common = random_settings(random, eager_limit);
    for (ProcessSpec& rank : ranks) {
        rank.settings = alike ? common : random_settings(random, eager_limit);
        rank.ports = random_ports(random, rails);
        rank.first_sequence = first_sequence;
        const bool tight = random.one_in(5);
        if (!model.device.shared_receives) {
            make_room_for_links(rank.settings, ranks.size() * rails, tight);
        }
        if (tight) {
            rank.pin_limit = lowest_pin_limit(model, rank) + random.pick({0, 16 * kib, 128 * kib});
        }
    }

    mix = {random.pick({4, 30, 30}), random.pick({0, 1, 6}), random.pick({0, 0, 4, 60}),
           random.pick({0, 0, 4}), random.pick({0, 0, 1})};
    pattern = random.pick<Pattern>({Pattern::any_to_any, Pattern::any_to_any, Pattern::many_to_one,
                                    Pattern::one_to_many, Pattern::shifting});
    phases = random.pick({1, 1, 3});
    actions = random.pick({12, 150, 400, 600}) / ranks.size() / phases + 1;
    longest_burst = random.pick({1, 4, 64});
    busy_callbacks = random.pick({0, 16, 3});

    link_faults = reconnects && random.one_in(2) ? random.pick({1, 1, 3, 8}) : 0;
    pauses = random.pick({0, 0, 1, 4});
    longest_pause = random.pick<Time>({100us, 10ms, 45s});
    deaths = random.one_in(8) ? 1 : 0;
    early_leavers = random.one_in(5) ? random.between(1, ranks.size()) : 0;
    // Datagrams and a bound on links cannot work without timers.
    model.mischief.stopped_clocks =
        calm() && model.device.datagram_size == 0 && model.device.max_links == SIZE_MAX && !random.one_in(3);
}

bool Plan::calm() const {
    return link_faults + deaths + early_leavers == 0 && (pauses == 0 || longest_pause <= 10ms) &&
           model.mischief.lost_handshakes == 0 && model.mischief.failed_registrations == 0 &&
           model.mischief.lost_datagrams == 0;
}

// A link with its own receive queue is closed again if its buffers cannot be registered.
bool Plan::loses_links() const {
    return link_faults > 0 || (model.mischief.failed_registrations > 0 && !model.device.shared_receives);
}

std::string Plan::describe() const {
    const Device& device = model.device;
    std::string text = fmt::format(
        "{} inline={} transfer={} srq={} atomics={} lost_handshakes=1/{} failed_registrations=1/{} "
        "link_faults={} pauses={} deaths={} early_leavers={} first_sequence={} stopped_clocks={} "
        "datagrams={} lost_datagrams=1/{} max_links={}\n",
        device.name, device.max_inline, device.max_transfer, device.shared_receives, device.atomics,
        model.mischief.lost_handshakes, model.mischief.failed_registrations, link_faults, pauses, deaths,
        early_leavers, ranks[0].first_sequence, model.mischief.stopped_clocks, device.datagram_size,
        model.mischief.lost_datagrams, device.max_links);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        text += fmt::format("rank {}: rails={} pin_limit={}", rank, ranks[rank].ports.size(),
                            ranks[rank].pin_limit);
        for (const Parameter& parameter : parameters()) {
            const std::string value = parameter.syntax.format(ranks[rank].settings);
            if (value != parameter.syntax.format(Settings{})) {
                text += fmt::format(" {}={}", parameter.name, value);
            }
        }
        text += '\n';
    }
    return text;
}

} // namespace ibring::sim
