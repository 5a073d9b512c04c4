#include "protocol/rma/offers.hpp"

#include "memory/pin_limit.hpp"

#include <algorithm>

namespace ibring {
namespace {

/// What a core copies, and a wire carries, while a get is being set up and asked for.
constexpr std::size_t round_trip_bytes = 16 * kib;

std::byte* at(std::uint64_t address) {
    return reinterpret_cast<std::byte*>(address);
}

void publish(Handle& handle, const Registration& registration, std::size_t length) {
    handle.pinned_length = length;
    handle.key = registration.remote_key;
}

} // namespace

bool covers(const Handle& handle, std::uint64_t address, std::uint64_t length) {
    return address >= handle.base && length <= handle.length &&
           address - handle.base <= handle.length - length;
}

bool read_handle(const Context& context, Handle& handle, const void* from, std::uint64_t address,
                 std::uint64_t length) {
    std::memcpy(&handle, from, context.handle_size());
    return handle.pinned_length <= handle.length && handle.pushed_length <= wire::longest_push &&
           handle.base + handle.length >= handle.base && covers(handle, address, length);
}

void warn_of_refusal(Directory& directory, Peer& owner, std::uint64_t address, std::uint64_t length) {
    directory.warn(owner, std::nullopt, [=](const std::string& peer) {
        return Error(
            "",
            fmt::format("{} has not offered the {} bytes at {:#x} that this rank asked for", peer, length,
                        address),
            "check the displacement and count of one-sided calls, and that no window is freed while in use");
    });
}

void send_reply(Session& to, std::uint64_t request, wire::Reply::Outcome outcome, std::uint64_t value) {
    const wire::Reply reply{request, outcome, value};
    to.send_control(wire::Kind::reply, {wire::bytes_of(reply)});
}

Region& Offers::offer(std::byte* base, std::size_t length, RegionUse use, const Peer* to) {
    Offer& offer = offers_[++last_name_];
    offer.use = use;
    offer.to = to;
    offer.handle.offer = last_name_;
    offer.handle.base = reinterpret_cast<std::uintptr_t>(base);
    offer.handle.length = length;
    sources_ += use == RegionUse::source ? 1 : 0;
    if (length != 0 && use == RegionUse::source) {
        pin_source(offer, base);
    } else if (length != 0) {
        pin_target(offer, base);
    }
    if (offer.whole) {
        publish(offer.handle, offer.whole.registration(), length);
    }
    return offer;
}

void Offers::pin_source(Offer& offer, std::byte* base) {
    const std::size_t length = offer.handle.length;
    // Pushed whole, it needs no check of the cache at either end, each of which is a system call.
    if (last_was_lone_ && length <= wire::longest_push && pinning_.wire_hides_copies() &&
        offer.to != nullptr && may_push(offer.to->session(), length)) {
        return;
    }
    Pinning::Choice choice = pinning_.choose(base, length, Access::remote_read);
    offer.whole = std::move(choice.whole);
    if (offer.whole || choice.copy) {
        return;
    }
    const std::size_t first = std::min({length, first_chunk_size, pinning_.chunk_size()});
    if (auto pin = pinning_.pin_chunk(Pinning::Role::offered, base, first, Access::remote_read)) {
        publish(offer.handle, pin.registration(), first);
        offer.grants.push_back({nullptr, wire::ChunkRelease::first_chunk, std::move(pin)});
    }
}

void Offers::pin_target(Offer& offer, std::byte* base) {
    const std::size_t length = offer.handle.length;
    // A put's target is readable too, for the read that proves that the put has landed.
    const Access access = offer.use == RegionUse::window ? Access::all
                                                         : Access::local_write | Access::remote_write |
                                                               Access::remote_read | Access::ordered;
    if (offer.use == RegionUse::put_target) {
        offer.whole = pinning_.choose(base, length, access).whole;
    }
    if (!offer.whole) {
        offer.whole = context_.memory.pin(base, length, access);
    }
    if (!offer.whole && offer.use == RegionUse::window) {
        offer.refusal = context_.memory.last_refusal();
    }
}

/// Not before a peer uses it: osc/rdma also offers buffers that it only sends from, and those lose little.
void Offers::warn_of_unpinned(const Offer& window) {
    if (!std::exchange(warned_of_window_, true)) {
        context_.log.warn(
            Error("",
                  fmt::format("a window of {} bytes cannot be pinned ({}), so this rank's CPU copies all "
                              "that peers put and get, which is slow",
                              window.handle.length, window.refusal),
                  std::string(raise_pin_limit)));
    }
}

/// Beside other transfers, a round trip is hidden anyway, and the copy would only take the CPU.
bool Offers::may_push(const Session* to, std::uint64_t length) const {
    return sources_ == 1 && to != nullptr && to->carrier() != nullptr && context_.capabilities.pins_pages &&
           length <= context_.settings.burst_limit;
}

void Offers::push(Region& source, Reader& reader) {
    Handle& handle = source.handle;
    // The first source of an exchange looks lone, but its forerunner was not.
    const bool follows_lone_source = std::exchange(last_was_lone_, sources_ == 1);
    if (!may_push(&reader.session_, handle.length)) {
        return;
    }
    if (handle.pinned_length == 0) {
        handle.pushed_length = std::min(handle.length, wire::longest_push);
    } else if (follows_lone_source && handle.pinned_length == handle.length &&
               handle.length >= 2 * round_trip_bytes) {
        handle.pushed_length = round_trip_bytes;
    }
    if (handle.pushed_length != 0) {
        ++context_.counters.pushes;
        const wire::Range range{wire::pushed | handle.offer, handle.offer, handle.base,
                                static_cast<std::uint32_t>(handle.pushed_length), 0};
        reader.copies_.push_back({range, {reader.session_, Session::Claim::On::peer}});
        reader.session_.wake();
    }
}

void Offers::withdraw(Region& region) {
    const auto node = offers_.extract(region.handle.offer);
    sources_ -= node.mapped().use == RegionUse::source ? 1 : 0;
    for (const auto& [reader, request] : node.mapped().waiting) {
        send_reply(reader->session_, request.range.request, wire::Reply::refused);
    }
}

Pin Offers::pin_of(const Region* region, const std::byte* base, std::uint64_t length) {
    const auto* offer = static_cast<const Offer*>(region);
    const bool serves = offer != nullptr && offer->use == RegionUse::window &&
                        covers(offer->handle, reinterpret_cast<std::uintptr_t>(base), length);
    return serves ? offer->whole.share() : Pin{};
}

const Region* Offers::permit(const Peer& peer, std::uint64_t name, std::uint64_t address,
                             std::uint64_t length, RegionUse as) {
    return find(peer, name, address, length, as);
}

Offers::Offer* Offers::find(const Peer& peer, std::uint64_t name, std::uint64_t address, std::uint64_t length,
                            RegionUse as) {
    const auto found = offers_.find(name);
    if (found == offers_.end()) {
        return nullptr;
    }
    Offer& offer = found->second;
    const bool allowed = (offer.use == as || offer.use == RegionUse::window) &&
                         (offer.to == nullptr || offer.to == &peer) && covers(offer.handle, address, length);
    if (allowed && !offer.refusal.empty()) {
        warn_of_unpinned(offer);
    }
    return allowed ? &offer : nullptr;
}

bool Offers::on_request(Reader& reader, wire::Kind kind, Bytes payload) {
    const auto range = wire::take<wire::Range>(payload);
    if (!range || range->length == 0 || range->offset != 0) {
        return false;
    }
    Session& session = reader.session_;
    Offer* offer = find(session.peer(), range->offer, range->address, range->length, RegionUse::source);
    if (offer == nullptr) {
        send_reply(session, range->request, wire::Reply::refused);
        return true;
    }
    Reader::Request request{*range, {session, Session::Claim::On::peer}};
    if (kind == wire::Kind::copy_request || offer->use != RegionUse::source) {
        start_copy(reader, std::move(request));
    } else {
        offer->waiting.emplace_back(&reader, std::move(request));
        grant_waiting(*offer);
    }
    return true;
}

bool Offers::on_release(Reader& reader, Bytes payload) {
    const auto release = wire::take<wire::ChunkRelease>(payload);
    if (!release) {
        return false;
    }
    const auto found = offers_.find(release->offer);
    if (found != offers_.end() &&
        (found->second.to == nullptr || found->second.to == &reader.session_.peer())) {
        found->second.grants.remove_if([&](const Grant& grant) {
            return grant.request == release->request && (grant.reader == nullptr || grant.reader == &reader);
        });
        grant_waiting(found->second);
    }
    return true;
}

bool Offers::on_put_data(Session& writer, Bytes payload) {
    const auto range = wire::take<wire::Range>(payload);
    if (!range || payload.empty() || range->offset + payload.size() > range->length) {
        return false;
    }
    const bool allowed =
        find(writer.peer(), range->offer, range->address, range->length, RegionUse::put_target) != nullptr;
    if (allowed) {
        std::memcpy(at(range->address + range->offset), payload.data(), payload.size());
    }
    if (range->offset + payload.size() == range->length) {
        send_reply(writer, range->request, allowed ? wire::Reply::done : wire::Reply::refused);
    }
    return true;
}

void Offers::send_copies(Reader& reader) {
    for (; !reader.copies_.empty(); reader.copies_.pop_front()) {
        wire::Range& range = reader.copies_.front().range;
        if (!offers_.contains(range.offer)) {
            send_reply(reader.session_, range.request, wire::Reply::refused);
            continue;
        }
        const wire::Answer answer{range.request};
        while (range.offset < range.length) {
            const Bytes rest(at(range.address + range.offset), range.length - range.offset);
            const std::size_t sent =
                reader.session_.send_bulk(wire::Kind::copy_data, wire::bytes_of(answer), rest);
            if (sent == 0) {
                return;
            }
            range.offset += static_cast<std::uint32_t>(sent);
        }
    }
}

void Offers::forget(Reader& reader) {
    reader.copies_.clear();
    for (auto& [name, offer] : offers_) {
        offer.waiting.remove_if([&](const auto& entry) { return entry.first == &reader; });
        offer.grants.remove_if([&](const Grant& grant) { return grant.reader == &reader; });
        grant_waiting(offer);
    }
}

/// A request that cannot be pinned waits for a release if one must come, and is copied otherwise. So no
/// transfer ever waits for memory that another holds.
void Offers::grant_waiting(Offer& offer) {
    for (; !offer.waiting.empty(); offer.waiting.pop_front()) {
        auto& [reader, request] = offer.waiting.front();
        const wire::Range range = request.range;
        const bool release_coming =
            std::ranges::any_of(offer.grants, [](const Grant& g) { return g.reader != nullptr; });
        Pinning::Chunk pin;
        if (!release_coming || offer.grants.size() < context_.settings.pipeline_depth) {
            pin = pinning_.pin_chunk(Pinning::Role::offered, at(range.address), range.length,
                                     Access::remote_read);
        }
        if (pin) {
            const wire::Answer answer{range.request};
            reader->session_.send_control(
                wire::Kind::chunk_grant,
                {wire::bytes_of(answer), context_.key_bytes(pin.registration().remote_key)});
            offer.grants.push_back({reader, range.request, std::move(pin), std::move(request.claim)});
        } else if (release_coming) {
            return;
        } else {
            start_copy(*reader, std::move(request));
        }
    }
}

void Offers::start_copy(Reader& reader, Reader::Request request) {
    ++context_.counters.copied_chunks;
    reader.copies_.push_back(std::move(request));
    reader.session_.wake();
}

} // namespace ibring
