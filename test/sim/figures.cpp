#include "sim/figures.hpp"

#include "sim/cluster/job.hpp"

#include <malloc.h>

extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace ibring::sim {
namespace {

std::size_t heap_in_use() {
    if (__sanitizer_get_current_allocated_bytes != nullptr) {
        return __sanitizer_get_current_allocated_bytes();
    }
    const auto heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/// The ranks that are not measured take as little memory as they can.
void add_small_ranks(Job& job, std::size_t count) {
    ProcessSpec spec;
    spec.settings.receive_buffers_min = spec.settings.receive_buffers_max = 2;
    spec.settings.send_buffers_min = spec.settings.send_buffers_max = 1;
    spec.settings.max_rings = 0;
    spec.settings.cache = CacheMode::off;
    for (; count > 0; --count) {
        job.add(spec);
    }
}

void exchange_with_rank_0(Job& job, std::size_t messages, std::size_t length) {
    for (PeerId peer = 1; peer < job.cluster.size(); ++peer) {
        for (std::size_t sent = 0; sent < messages; ++sent) {
            job.send(0, peer, length);
            job.send(peer, 0, length);
        }
    }
    job.deliver_all();
}

} // namespace

SparseJob measure_sparse_job(std::size_t ranks, std::size_t neighbours) {
    Job job(neighbours + 1);
    const std::size_t heap_before = heap_in_use();
    for (PeerId silent = neighbours + 1; silent < ranks; ++silent) {
        job[0].peer(silent);
    }
    const std::size_t heap = heap_in_use() - heap_before;
    for (const std::size_t length : {std::size_t{8}, kib, 8 * kib}) {
        exchange_with_rank_0(job, 2 * Settings{}.ring_threshold, length);
    }
    return {job[0].node.registry.peak(),
            static_cast<double>(heap) / static_cast<double>(ranks - neighbours - 1)};
}

DenseJob measure_dense_job(std::size_t peers) {
    Job job(1);
    add_small_ranks(job, peers);
    exchange_with_rank_0(job, 2, 512);
    job.cluster.run_for(100ms);

    constexpr std::size_t passes = 20'000;
    Process& process = job[0];
    const std::uint64_t calls_before = process.node.calls + process.node.posts;
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t pass = 0; pass < passes; ++pass) {
        process.progress();
    }
    const Time elapsed = std::chrono::steady_clock::now() - start;
    const std::uint64_t calls = process.node.calls + process.node.posts - calls_before;
    return {process.node.registry.peak(), static_cast<double>(calls) / passes,
            static_cast<double>(elapsed.count()) / passes};
}

Crowd measure_crowd(std::size_t peers, std::size_t at_once) {
    Job job(1);
    Time busy{};
    job[0].busy_time = &busy;
    for (PeerId first = 1; first <= peers; first += at_once) {
        add_small_ranks(job, at_once);
        const auto start = std::chrono::steady_clock::now();
        for (PeerId peer = first; peer < first + at_once; ++peer) {
            job.send(0, peer);
        }
        busy += std::chrono::steady_clock::now() - start;
        for (PeerId peer = first; peer < first + at_once; ++peer) {
            job.send(peer, 0);
        }
        job.deliver_all(5s);
        job.cluster.run_for(100ms);
        for (PeerId peer = first; peer < first + at_once; ++peer) {
            job[peer].kill();
        }
    }
    job.cluster.run_for(5s);
    require(job[0].counters.sessions == 0, "{} sessions are left", job[0].counters.sessions);
    const std::size_t pinned_peak = job[0].node.registry.peak();
    const std::size_t queue_pairs = job[0].counters.links_peak + job[0].node.rails.size();

    // Its heap is what its end gives back, less its pinned memory, which the simulator takes from the heap
    // too.
    const std::size_t heap_before = heap_in_use() - job[0].node.registry.pinned();
    job[0].kill();
    job.cluster.run_for(1ms);
    const auto count = static_cast<double>(peers);
    return {queue_pairs, pinned_peak, static_cast<double>(heap_before - heap_in_use()) / count,
            static_cast<double>(busy.count()) / (2 * count)};
}

Gather measure_gather(std::size_t senders, std::size_t length) {
    Job job(1);
    add_small_ranks(job, senders);
    const Registry& root = job[0].node.registry;
    Gather gather{.pinned_before = root.pinned()};
    for (PeerId sender = 1; sender <= senders; ++sender) {
        job.send(sender, 0, length);
    }
    job.deliver_all(5s);
    job.cluster.run_for(200ms);
    for (PeerId sender = 1; sender <= senders; ++sender) {
        gather.most_stalls =
            std::max(gather.most_stalls, job[sender].counters.datagrams_resent + job[sender].node.stalls);
        job[sender].kill();
    }
    job.cluster.run_for(15s);
    gather.pinned_peak = root.peak();
    gather.pinned_after = root.pinned();
    return gather;
}

Overlap measure_overlap(std::size_t length, std::size_t pipeline_depth) {
    ProcessSpec spec;
    spec.settings.pipeline_depth = pipeline_depth;
    Model model;
    model.timing.registration = {};
    model.timing.pin_megabits = spec.ports[0].megabits;
    model.timing.unpin_megabits = 20 * spec.ports[0].megabits;
    Job job(2, spec, model);
    const auto source = job.buffer(length, std::byte{1});
    const auto sink = job.buffer(length, std::byte{0});
    job.warm_up(0, 1, true);
    job.warm_up(1, 0, true);

    const auto time_one_get = [&] {
        job.cluster.run_for(50ms);
        const Time start = job.cluster.network.clock.now();
        Region* region = job[1].engine().offer(source.data(), length, RegionUse::source, &job[1].peer(0));
        job.stream(1, 0, 1);
        const Status status = job.wait(job.start(0, 1, Transfer::Direction::get, sink, region->handle));
        require(status == Status::ok && same_bytes(source, sink), "the measured transfer went wrong");
        const Time elapsed = job[0].node.now() - start;
        job.stream(0, 1, 1);
        job[1].engine().withdraw(region);
        return elapsed;
    };
    const Time fresh = time_one_get();
    time_one_get();
    time_one_get(); // The cache takes a buffer at its third use.
    const std::uint64_t registrations = job[0].counters.registrations + job[1].counters.registrations;
    const Time reused = time_one_get();
    require(job[0].counters.registrations + job[1].counters.registrations == registrations,
            "the reused buffers were registered again");
    return {fresh, reused};
}

} // namespace ibring::sim
