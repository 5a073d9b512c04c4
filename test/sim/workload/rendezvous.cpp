// Large messages as ob1 moves them: the owner offers a buffer, the peer gets or puts, then says that it has.
#include "sim/fabric/check.hpp"
#include "sim/workload/application.hpp"
#include "sim/workload/scenario.hpp"

#include <algorithm>

namespace ibring::sim {

void Application::start_transfer(PeerId to, Transfer transfer, const Handle& handle, Then then) {
    const bool gets = transfer.direction == Transfer::Direction::get;
    auto& started = begin<Transfer>(to, gets ? "get" : "put", std::move(then));
    process.node.network.trace("rank {} starts {} #{} of {} bytes at {:#x} of rank {}, local {:#x}",
                               process.id(), gets ? "get" : "put", operations_, transfer.length,
                               transfer.remote, to, address_of(transfer.local));
    // The handle is unaligned, no longer than promised, and gone after the call.
    std::vector<std::byte> wire(1 + process.engine().handle_size());
    std::memcpy(&wire[1], &handle, wire.size() - 1);
    transfer.handle = &wire[1];
    transfer.done = started.done;
    static_cast<Transfer&>(started) = transfer;
    process.engine().start(peer(to), started);
}

void Application::offer_buffer(PeerId to) {
    // Half of the arena stays free for peers' offers, or two ranks could wait for each other.
    if (offers_.size() == Arena::slots / 2 || !arena_.has_room()) {
        return send(to, random_payload());
    }
    const std::size_t length = random_.one_in(2) ? random_.pick({small_page, 5 * small_page, Arena::longest})
                                                 : 1 + random_.below(Arena::longest);
    const bool gets = !random_.one_in(3);
    auto offer = std::make_shared<Offer>(Offer{gets ? Transfer::Direction::get : Transfer::Direction::put,
                                               process.id(), to, noise(length, random_.next()),
                                               arena_.acquire(length)});
    if (gets) {
        std::ranges::copy(offer->content, offer->buffer.begin());
    }
    offer->region = process.engine().offer(offer->buffer.data(), length,
                                           gets ? RegionUse::source : RegionUse::put_target, &peer(to));
    offer->handle = offer->region->handle;
    offers_.push_back(offer);
    Application& user = scenario_[to];
    send(to, {}, [&user, offer] {
        if (user.arena_.has_room()) {
            user.use_offer(offer);
        } else {
            user.offers_to_use_.push_back(offer);
        }
    });
}

void Application::use_offer(const std::shared_ptr<Offer>& offer) {
    Application& owner = scenario_[offer->owner];
    const auto say_finished = [this, &owner, offer] {
        send(offer->owner, {}, [&owner, offer] { owner.close_offer(offer); });
    };
    const bool gets = offer->direction == Transfer::Direction::get;
    if (gets && random_.one_in(16)) {
        return say_finished(); // A receiver may turn an offer down,
    }
    // or take only its start.
    const std::size_t length =
        gets && random_.one_in(8) ? 1 + random_.below(offer->content.size()) : offer->content.size();
    const std::span<std::byte> local = arena_.acquire(length);
    if (!gets) {
        std::ranges::copy(offer->content, local.begin());
    }

    struct Tally {
        std::size_t parts_left;
        bool failed = false;
    };
    const std::size_t cut = random_.one_in(4) ? random_.below(length) : 0;
    const auto tally = std::make_shared<Tally>(Tally{cut > 0 ? 2U : 1U});
    const Then then = [=, this](Status status) {
        require(status == Status::ok || status == Status::peer_failed,
                "rank {}'s transfer ended with status {}", process.id(), static_cast<int>(status));
        tally->failed |= status != Status::ok;
        if (--tally->parts_left > 0) {
            return;
        }
        require(tally->failed || same_bytes(local, offer->content.first(length)),
                "rank {} has wrong bytes after a transfer with rank {}", process.id(), offer->owner);
        arena_.release(local);
        if (!tally->failed) {
            say_finished();
        }
    };
    for (const auto& [begin, end] : {std::pair{cut, length}, std::pair{std::size_t{0}, cut}}) {
        if (begin < end) {
            start_transfer(
                offer->owner,
                {{}, offer->direction, &local[begin], address_of(&offer->buffer[begin]), end - begin},
                offer->handle, then);
        }
    }
}

void Application::close_offer(const std::shared_ptr<Offer>& offer) {
    require(same_bytes(offer->buffer, offer->content), "rank {} has wrong bytes after rank {}'s transfer",
            process.id(), offer->user);
    process.engine().withdraw(offer->region);
    arena_.release(offer->buffer);
    std::erase(offers_, offer);
}

} // namespace ibring::sim
