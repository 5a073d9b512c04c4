// Gets, puts and atomics on windows, whose owners take no part; and requests that must be refused.
#include "sim/fabric/check.hpp"
#include "sim/workload/application.hpp"
#include "sim/workload/scenario.hpp"

#include <algorithm>

namespace ibring::sim {

void Application::transfer_in_window(PeerId to) {
    Window& window = *scenario_[to].window_;
    Window::Lane* lane = arena_.has_room() ? window.take_lane(random_) : nullptr;
    if (lane == nullptr) {
        return;
    }
    const std::size_t length = random_.skewed(Window::lane_size);
    const std::size_t offset = random_.below(Window::lane_size - length + 1);
    const Bytes expected = Bytes(lane->expected).subspan(offset, length);
    Window::Lane* own_lane = random_.one_in(4) ? window_->take_lane(random_) : nullptr;
    const std::span<std::byte> local =
        own_lane != nullptr ? own_lane->memory.first(length) : arena_.acquire(length);

    const bool gets = random_.one_in(2);
    if (!gets) {
        std::ranges::copy(noise(length, random_.next()), local.begin());
        std::ranges::copy(local, lane->expected.data() + offset);
    }
    const Transfer transfer{{},
                            gets ? Transfer::Direction::get : Transfer::Direction::put,
                            local.data(),
                            address_of(lane->memory.data()) + offset,
                            length,
                            nullptr,
                            own_lane != nullptr ? window_->region : nullptr};
    start_transfer(to, transfer, window.handle, [=, this](Status status) {
        if (status != Status::peer_failed) {
            require(status == Status::ok && same_bytes(local, expected),
                    "rank {}'s transfer in rank {}'s window ended with status {} or wrong bytes",
                    process.id(), to, static_cast<int>(status));
            lane->check(to);
            lane->busy = false;
        }
        if (own_lane != nullptr) {
            std::ranges::copy_n(own_lane->expected.begin(), std::ssize(local), local.begin());
            own_lane->busy = false;
        } else {
            arena_.release(local);
        }
    });
}

void Application::update_window(PeerId to) {
    Window& window = *scenario_[to].window_;
    Window::Update* update =
        window.new_update(random_.one_in(4) ? AtomicKind::compare_swap : AtomicKind::fetch_add);
    if (update == nullptr) {
        return;
    }
    auto& atomic = begin<Atomic>(to, "atomic", {});
    pending_.at(&atomic).then = [this, to, update, &window, &atomic](Status status) {
        // A rank with several rails executes its atomics exactly once, whatever fails.
        const bool has_one_rail = scenario_.plan.ranks[to].ports.size() == 1;
        const bool link_may_have_failed =
            has_one_rail && (scenario_.plan.loses_links() || !scenario_[to].process.running());
        require(status != Status::refused && (status != Status::unknown || link_may_have_failed),
                "rank {}'s atomic on rank {} ended with status {}", process.id(), to,
                static_cast<int>(status));
        window.finish(*update, status, atomic.result);
    };
    const Handle handle = window.handle;
    atomic.operands = {update->kind, update->value, 0};
    atomic.remote = address_of(update->word);
    atomic.handle = &handle;
    process.engine().start(peer(to), atomic);
}

void Application::ask_for_too_much(PeerId to) {
    if (!arena_.has_room()) {
        return;
    }
    Handle handle = scenario_[to].window_->handle;
    const std::span<std::byte> local = arena_.acquire(random_.between(2, 6000));
    std::uint64_t remote = random_.pick<std::uint64_t>(
        {handle.base - 1, handle.base + handle.length - 1, handle.base + handle.length, ~std::uint64_t{0}});
    if (random_.one_in(2)) {
        // A forged handle passes the sender's check. It claims no key, so the owner must look for itself.
        handle.pinned_length = 0;
        if (random_.one_in(2)) {
            handle.offer += std::uint64_t{1} << 40;
            remote = handle.base;
        } else {
            remote = handle.base + handle.length;
            handle.length += local.size();
        }
    }
    const auto direction = random_.one_in(2) ? Transfer::Direction::get : Transfer::Direction::put;
    start_transfer(to, {{}, direction, local.data(), remote, local.size()}, handle, [=, this](Status status) {
        require(status == Status::refused || status == Status::peer_failed,
                "rank {} reached memory that rank {} never offered", process.id(), to);
        arena_.release(local.first(0)); // The arena then checks that none of it was written.
    });
}

} // namespace ibring::sim
