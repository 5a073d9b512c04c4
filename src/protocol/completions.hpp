// Polls the completion queues and keeps the receive queues full. It runs no callback, so anything may call
// it.
#pragma once

#include "protocol/core.hpp"

#include <algorithm>
#include <array>

namespace ibring {

template <Fabric F>
class Completions {
public:
    explicit Completions(Core<F>& core) : core_(core), arrivals_(&core.heap) {
        if (core.capabilities.shared_receives) {
            for (Rail rail = 0; rail < core.rails.size(); ++rail) {
                add_shared_receives(rail, core.settings.receive_buffers_min);
            }
        }
    }

    /// A receive that has completed, well or not.
    struct Arrival {
        Completion completion;
        Rail rail;

        [[nodiscard]] Fragment* fragment() const { return reinterpret_cast<Fragment*>(completion.id); }
    };

    /// One batch. Sends are retired at once; receives wait for `next_arrival`.
    std::size_t poll(Rail rail) {
        std::array<Completion, batch> found;
        const std::size_t count = core_.fabric.poll(rail, found);
        if (count != 0) {
            sort(rail, std::span(found).first(count));
        } else if (rail == 0) {
            refilled_ = false;
        }
        return count;
    }

    void poll_until_empty(Rail rail) {
        while (poll(rail) != 0) {
        }
    }

    [[nodiscard]] bool has_arrivals() const { return !arrivals_.empty(); }

    /// Whether closed links can bring nothing more. A fabric may hold messages until buffers are reposted.
    [[nodiscard]] bool drained() const { return arrivals_.empty() && in_hand_ == 0 && !refilled_; }

    Arrival next_arrival() {
        ++in_hand_;
        const Arrival arrival = arrivals_.front();
        arrivals_.pop_front();
        return arrival;
    }

    /// Gives an arrival's buffer back to the device. `link` may be null or closed.
    void repost(const Arrival& arrival, Link<F>* link) {
        --in_hand_;
        refilled_ = true;
        if (arrival.fragment() == nullptr) {
            return; // The fabric's own empty receive.
        }
        if (core_.capabilities.shared_receives) {
            const Receive again = receive_into(arrival.rail, arrival.fragment());
            core_.fabric.post_shared_receives(arrival.rail, {&again, 1});
        } else if (link != nullptr && !link->closed && !link->fault) {
            const Receive again = receive_into(arrival.rail, arrival.fragment());
            core_.fabric.post_receives(link->queue.wire(), {&again, 1});
        }
    }

    /// Sets a new link's own window, and fills its queue if it has one. False if no window fits.
    bool provide_receives(Link<F>& link) {
        const auto full_window = static_cast<std::uint32_t>(core_.settings.receive_window);
        if (core_.capabilities.shared_receives) {
            link.own_window = full_window;
            return true;
        }
        // As the completion queue or the budget fills, later links get less, rather than nothing.
        RailPools& pools = core_.pools(link);
        constexpr std::uint32_t least = 1 + wire::control_credits;
        const std::size_t unpinned = core_.memory.limit() - core_.counters.pinned_bytes;
        const std::size_t plenty =
            std::min<std::size_t>(pools.room.receives / 32, unpinned / 8 / pools.receives.item_size());
        const std::size_t wanted =
            std::clamp<std::size_t>(plenty, least, full_window + wire::control_credits);
        if (pools.room.receives < wanted + 1) {
            return false;
        }
        const auto receives = lease(link.route.local, wanted, link.own_receives);
        if (receives.size() < least) {
            link.own_receives.clear();
            return false;
        }
        pools.room.receives -= static_cast<std::uint32_t>(receives.size() + 1);
        link.own_window = static_cast<std::uint32_t>(receives.size()) - wire::control_credits;
        core_.fabric.post_receives(link.queue.wire(), receives);
        return true;
    }

    /// After the fabric has closed the link: empties the completion queue of it, and returns its room.
    void forget(Link<F>& link) {
        poll_until_empty(link.route.local);
        link.queue.abandon();
        if (!link.own_receives.empty()) {
            core_.pools(link).room.receives += static_cast<std::uint32_t>(link.own_receives.size() + 1);
        }
        // The link that replaces this one may need its buffers at once. Only unread records keep theirs.
        std::erase_if(link.own_receives, [&](const Lease& buffer) { return !may_be_read(buffer); });
    }

    static LinkFault fault_of(const Completion& completion) {
        return {completion.cause,
                completion.status == WorkStatus::rejected
                    ? "check that no buffer is freed or unmapped while MPI uses it, and see the kernel "
                      "log (dmesg) on both hosts"
                    : "",
                completion.status == WorkStatus::flushed};
    }

private:
    static constexpr std::size_t batch = 16;
    static constexpr std::size_t growth = 8;

    [[nodiscard]] bool may_be_read(const Lease& buffer) const {
        return in_hand_ != 0 || std::ranges::any_of(arrivals_, [&](const Arrival& arrival) {
                   return arrival.fragment() == buffer.fragment() &&
                          arrival.completion.status == WorkStatus::ok;
               });
    }

    void sort(Rail rail, std::span<const Completion> found) {
        RailPools& pools = *core_.rails[rail];
        core_.counters.completions += found.size();
        for (const Completion& completion : found) {
            if (!SendQueue<F>::owns(completion.id)) {
                arrivals_.push_back({completion, rail});
                ++pools.burst;
            } else if (Link<F>* link = core_.find_link(completion.link)) {
                if (completion.status != WorkStatus::ok) {
                    link->queue.note_failure();
                    core_.report_fault(*link, fault_of(completion));
                } else {
                    link->queue.retire(completion.id);
                }
            }
        }
        if (core_.capabilities.shared_receives) {
            grow_with_traffic(rail);
        }
        if (found.size() < batch) {
            pools.burst = 0;
        }
    }

    /// The shared queue grows when one burst takes half of it, up to what the links could fill.
    void grow_with_traffic(Rail rail) {
        const RailPools& pools = *core_.rails[rail];
        const std::size_t have = pools.shared_receives.size();
        const std::size_t useful =
            std::min(core_.settings.receive_buffers_max,
                     pools.links * (core_.settings.receive_window + wire::control_credits));
        if (2 * pools.burst >= have && have < useful) {
            add_shared_receives(rail, std::min(growth, core_.settings.receive_buffers_max - have));
        }
    }

    void add_shared_receives(Rail rail, std::size_t count) {
        const auto receives = lease(rail, count, core_.rails[rail]->shared_receives);
        if (!receives.empty()) {
            core_.fabric.post_shared_receives(rail, receives);
        }
    }

    std::vector<Receive> lease(Rail rail, std::size_t count, std::vector<Lease>& owner) {
        std::vector<Receive> receives;
        while (receives.size() < count) {
            Lease buffer(core_.rails[rail]->receives);
            if (!buffer) {
                break;
            }
            receives.push_back(receive_into(rail, buffer.fragment()));
            owner.push_back(std::move(buffer));
        }
        return receives;
    }

    Receive receive_into(Rail rail, Fragment* fragment) const {
        const auto size = static_cast<std::uint32_t>(core_.rails[rail]->receives.item_size());
        return {{fragment->data, size, fragment->registration}, reinterpret_cast<WorkId>(fragment)};
    }

    Core<F>& core_;
    std::pmr::list<Arrival> arrivals_;
    std::size_t in_hand_ = 0; ///< Arrivals taken and not yet reposted.
    bool refilled_ = false;   ///< Since the last poll that found nothing.
};

} // namespace ibring
