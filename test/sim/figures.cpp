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
    for (const std::size_t length : {std::size_t{8}, kib, Settings{}.eager_limit}) {
        exchange_with_rank_0(job, 2 * Settings{}.ring_threshold, length);
    }
    return {job[0].node.registry.peak(),
            static_cast<double>(heap) / static_cast<double>(ranks - neighbours - 1)};
}

DenseJob measure_dense_job(std::size_t peers) {
    Job job(1);
    add_small_ranks(job, peers);
    exchange_with_rank_0(job, 2, kib);
    // The same number of rings in every job, so that only the number of peers differs.
    for (PeerId busy = 1; busy <= std::min<std::size_t>(peers, 8); ++busy) {
        for (std::size_t sent = 0; sent < 2 * Settings{}.ring_threshold; ++sent) {
            job.send(busy, 0);
        }
    }
    job.deliver_all();
    job.cluster.run_for(100us);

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
    job.stream(0, 1, 32);
    job.stream(1, 0, 32);

    const auto time_one_get = [&] {
        job.cluster.run_for(50ms);
        const Time start = job.cluster.network.clock.now();
        Region* region = job[1].transport().offer(source.data(), length, RegionUse::source, &job[1].peer(0));
        job.stream(1, 0, 1);
        const Status status = job.wait(job.start(0, 1, Transfer::Direction::get, sink, region->handle));
        require(status == Status::ok && same_bytes(source, sink), "the measured transfer went wrong");
        const Time elapsed = job[0].node.now() - start;
        job.stream(0, 1, 1);
        job[1].transport().withdraw(region);
        return elapsed;
    };
    const Time fresh = time_one_get();
    time_one_get(); // The cache takes a buffer when it sees it again.
    const std::uint64_t registrations = job[0].counters.registrations + job[1].counters.registrations;
    const Time reused = time_one_get();
    require(job[0].counters.registrations + job[1].counters.registrations == registrations,
            "the reused buffers were registered again");
    return {fresh, reused};
}

} // namespace ibring::sim
