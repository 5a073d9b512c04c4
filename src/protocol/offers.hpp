// The owner's side of a transfer: the memory offered to peers, pinned chunk by chunk as they ask for it.
// A request for any range that is not on offer to the asker is refused.
#pragma once

#include "memory/pin_limit.hpp"
#include "protocol/core.hpp"
#include "protocol/sender.hpp"
#include "protocol/striping.hpp"

#include <list>
#include <unordered_map>

namespace ibring {

template <Fabric F>
class Offers {
public:
    /// A chunk pinned for one reader.
    struct Grant {
        Session<F>* reader; ///< Null for the first chunk, whose key travels in the handle.
        std::uint64_t request;
        std::size_t charge;
        Pin pin;
    };

    struct Offer : Region {
        Offer(RegionUse its_use, const Peer* only_to, std::pmr::memory_resource* heap)
            : use(its_use), to(only_to), grants(heap), waiting(heap) {}

        RegionUse use;
        const Peer* to;
        Pin whole;
        std::pmr::list<Grant> grants;
        std::pmr::list<std::pair<Session<F>*, wire::Range>> waiting;
    };

    Offers(Core<F>& core, Sender<F>& sender)
        : core_(core), sender_(sender), chunk_size_(core.chunk_size()), last_name_(core.random() >> 1),
          offers_(&core.heap) {}

    Region* offer(std::byte* base, std::size_t length, RegionUse use, const Peer* to) {
        Offer& offer = offers_.try_emplace(++last_name_, use, to, &core_.heap).first->second;
        offer.handle = {last_name_, reinterpret_cast<std::uintptr_t>(base), length, 0, {}};
        if (length == 0) {
            return &offer;
        }
        offer.whole = pin_whole(base, length, use);
        if (offer.whole) {
            publish(offer, offer.whole, length);
        } else if (use == RegionUse::source) {
            const std::size_t first =
                length <= chunk_size_ ? length : std::min(first_chunk_size, chunk_size_);
            if (const Pin* pin = pin_chunk(offer, nullptr,
                                           {wire::ChunkRelease::first_chunk, 0, offer.handle.base,
                                            static_cast<std::uint32_t>(first), 0})) {
                publish(offer, *pin, first);
            }
        } else if (use == RegionUse::window && !std::exchange(warned_of_window_, true)) {
            core_.log.warn(Error("",
                                 fmt::format("a window of {} bytes cannot be pinned ({}), so peers reach it "
                                             "only while this rank is inside MPI",
                                             length, core_.memory.last_refusal()),
                                 std::string(raise_pin_limit)));
        }
        return &offer;
    }

    void withdraw(Region& region) {
        auto& offer = static_cast<Offer&>(region);
        for (const auto& [asker, range] : offer.waiting) {
            refuse(*asker, range.request);
        }
        while (!offer.grants.empty()) {
            end_grant(offer, offer.grants.begin());
        }
        offers_.erase(std::uint64_t{offer.handle.offer});
    }

    /// The pin of a region that holds these local bytes, if it has one.
    static Pin pin_of(const Region* region, const std::byte* base, std::uint64_t length) {
        const auto* offer = static_cast<const Offer*>(region);
        const bool serves = offer != nullptr && offer->use == RegionUse::window && offer->whole &&
                            covers(offer->handle, reinterpret_cast<std::uintptr_t>(base), length);
        return serves ? offer->whole.share() : Pin{};
    }

    static bool covers(const Handle& handle, std::uint64_t address, std::uint64_t length) {
        return address >= handle.base && length <= handle.length &&
               address - handle.base <= handle.length - length;
    }

    /// The offer that lets this peer do this to these bytes, or null.
    Offer* permit(const Session<F>& s, std::uint64_t name, std::uint64_t address, std::uint64_t length,
                  RegionUse as) {
        const auto found = offers_.find(name);
        if (found == offers_.end()) {
            return nullptr;
        }
        Offer& offer = found->second;
        const bool allowed = (offer.use == as || offer.use == RegionUse::window) &&
                             (offer.to == nullptr || offer.to == &s.peer) &&
                             covers(offer.handle, address, length);
        return allowed ? &offer : nullptr;
    }

    void refuse(Session<F>& s, std::uint64_t request) {
        sender_.send_control(s, wire::Kind::reply, wire::Reply{request, wire::Reply::refused, 0});
    }

    // Each returns false if the record is malformed.

    bool on_request(Session<F>& s, wire::Kind kind, Bytes payload) {
        const auto range = wire::take<wire::Range>(payload);
        if (!range || range->length == 0 || range->offset != 0) {
            return false;
        }
        Offer* offer = permit(s, range->offer, range->address, range->length, RegionUse::source);
        if (offer == nullptr) {
            refuse(s, range->request);
        } else if (kind == wire::Kind::copy_request || offer->use != RegionUse::source) {
            start_copy(s, *range);
        } else {
            offer->waiting.emplace_back(&s, *range);
            serve(*offer);
        }
        return true;
    }

    bool on_release(Session<F>& s, Bytes payload) {
        const auto release = wire::take<wire::ChunkRelease>(payload);
        if (!release) {
            return false;
        }
        const auto found = offers_.find(release->offer);
        if (found != offers_.end() && (found->second.to == nullptr || found->second.to == &s.peer)) {
            Offer& offer = found->second;
            const auto grant = std::ranges::find_if(offer.grants, [&](const Grant& g) {
                return g.request == release->request && (g.reader == nullptr || g.reader == &s);
            });
            if (grant != offer.grants.end()) {
                end_grant(offer, grant);
                serve(offer);
            }
        }
        return true;
    }

    bool on_put_data(Session<F>& s, Bytes payload) {
        const auto range = wire::take<wire::Range>(payload);
        if (!range || payload.empty() || range->offset + payload.size() > range->length) {
            return false;
        }
        const bool allowed =
            permit(s, range->offer, range->address, range->length, RegionUse::put_target) != nullptr;
        if (allowed) {
            std::memcpy(reinterpret_cast<std::byte*>(range->address + range->offset), payload.data(),
                        payload.size());
        }
        if (range->offset + payload.size() == range->length) {
            sender_.send_control(
                s, wire::Kind::reply,
                wire::Reply{range->request, allowed ? wire::Reply::done : wire::Reply::refused, 0});
        }
        return true;
    }

    /// Sends what the peer asked to have copied, as far as credits allow.
    void pump_copies(Session<F>& s) {
        const std::size_t piece = core_.settings.eager_limit - sizeof(wire::Answer);
        while (!s.copy_requests.empty()) {
            wire::Range& range = s.copy_requests.front();
            if (!offers_.contains(range.offer)) {
                refuse(s, range.request);
                range.offset = range.length;
            }
            while (range.offset < range.length) {
                const Bytes bytes(reinterpret_cast<const std::byte*>(range.address + range.offset),
                                  std::min<std::size_t>(piece, range.length - range.offset));
                const wire::Answer answer{range.request};
                if (!sender_.try_data(s, wire::Kind::copy_data, 0, {wire::bytes_of(answer), bytes})) {
                    return;
                }
                range.offset += static_cast<std::uint32_t>(bytes.size());
            }
            s.copy_requests.pop_front();
        }
    }

    /// The peer is gone, and its links are closed.
    void forget(Session<F>& s) {
        s.copy_requests.clear();
        for (auto& [name, offer] : offers_) {
            offer.waiting.remove_if([&](const auto& entry) { return entry.first == &s; });
            for (auto grant = offer.grants.begin(); grant != offer.grants.end();) {
                grant = grant->reader == &s ? end_grant(offer, grant) : std::next(grant);
            }
            serve(offer);
        }
    }

private:
    Pin pin_whole(std::byte* base, std::size_t length, RegionUse use) {
        switch (use) {
        case RegionUse::source:
            return core_.memory.cached(base, length, Access::remote_read, chunk_size_);
        case RegionUse::put_target: // Readable, for the read that proves a put has landed.
            return pin_put_target(base, length,
                                  Access::local_write | Access::remote_write | Access::remote_read |
                                      Access::ordered);
        default:
            return core_.memory.pin(base, length, Access::all);
        }
    }

    Pin pin_put_target(std::byte* base, std::size_t length, Access access) {
        Pin pin = core_.memory.cached(base, length, access, length);
        return pin ? std::move(pin) : core_.memory.pin(base, length, access);
    }

    void publish(Offer& offer, const Pin& pin, std::size_t length) {
        offer.handle.pinned_length = length;
        offer.handle.key = key_of(pin);
    }

    [[nodiscard]] RemoteKey key_of(const Pin& pin) const { return pin.registration().remote_key; }

    const Pin* pin_chunk(Offer& offer, Session<F>* reader, const wire::Range& range) {
        const std::size_t charge = core_.memory.charge(range.length, all_rails);
        Pin pin;
        if (granted_bytes_ + charge <= core_.role_share()) {
            pin = core_.memory.pin(reinterpret_cast<std::byte*>(range.address), range.length,
                                   Access::remote_read);
        }
        if (!pin) {
            return nullptr;
        }
        granted_bytes_ += charge;
        ++core_.counters.pipeline_chunks;
        if (reader != nullptr) {
            ++reader->open_grants;
            core_.watch(*reader);
        }
        return &offer.grants.emplace_back(Grant{reader, range.request, charge, std::move(pin)}).pin;
    }

    typename std::pmr::list<Grant>::iterator end_grant(Offer& offer,
                                                       typename std::pmr::list<Grant>::iterator grant) {
        granted_bytes_ -= grant->charge;
        if (grant->reader != nullptr) {
            --grant->reader->open_grants;
        }
        return offer.grants.erase(grant);
    }

    /// A request that cannot be pinned waits for a release if one must come, and is copied otherwise. So
    /// no transfer ever waits for memory that another holds.
    void serve(Offer& offer) {
        while (!offer.waiting.empty()) {
            const auto [reader, range] = offer.waiting.front();
            const bool release_coming =
                std::ranges::any_of(offer.grants, [](const Grant& g) { return g.reader != nullptr; });
            const bool full = release_coming && offer.grants.size() >= core_.settings.pipeline_depth;
            if (const Pin* pin = full ? nullptr : pin_chunk(offer, reader, range)) {
                sender_.send_control(*reader, wire::Kind::chunk_grant, wire::Answer{range.request},
                                     core_.key_bytes(key_of(*pin)));
            } else if (release_coming) {
                return;
            } else {
                start_copy(*reader, range);
            }
            offer.waiting.pop_front();
        }
    }

    void start_copy(Session<F>& s, const wire::Range& range) {
        ++core_.counters.copied_chunks;
        s.copy_requests.push_back(range);
        core_.wake(s);
    }

    Core<F>& core_;
    Sender<F>& sender_;
    std::size_t chunk_size_;
    std::uint64_t last_name_;
    std::pmr::unordered_map<std::uint64_t, Offer> offers_;
    std::size_t granted_bytes_ = 0;
    bool warned_of_window_ = false;
};

/// Copies a peer's handle, and checks that it is sane and covers this range.
template <Fabric F>
bool read_handle(const Core<F>& core, Handle& handle, const void* from, std::uint64_t address,
                 std::uint64_t length) {
    std::memcpy(&handle, from, core.handle_size());
    return handle.pinned_length <= handle.length && handle.base + handle.length >= handle.base &&
           Offers<F>::covers(handle, address, length);
}

template <Fabric F>
void warn_of_refusal(const Core<F>& core, const Session<F>& s, std::uint64_t address, std::uint64_t length) {
    core.log.warn(Error(
        "",
        fmt::format("{} has not offered the {} bytes at {:#x} that this rank asked for",
                    core.host.describe(s.peer.id), length, address),
        "check the displacement and count of one-sided calls, and that no window is freed while in use"));
}

} // namespace ibring
