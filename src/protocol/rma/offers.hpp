// The owner's side of a transfer: the memory offered to peers, pinned or copied piece by piece as they ask
// for it. A request for any range that is not on offer to the asker is refused.
#pragma once

#include "protocol/peer/session.hpp"
#include "protocol/rma/pinning.hpp"

#include <list>
#include <unordered_map>

namespace ibring {

bool covers(const Handle& handle, std::uint64_t address, std::uint64_t length);
/// Copies a peer's handle, and checks that it is sane and covers this range.
bool read_handle(const Context& context, Handle& handle, const void* from, std::uint64_t address,
                 std::uint64_t length);
void warn_of_refusal(Directory& directory, Peer& owner, std::uint64_t address, std::uint64_t length);
void send_reply(Session& to, std::uint64_t request, wire::Reply::Outcome outcome, std::uint64_t value = 0);

class Offers {
public:
    /// One peer as the reader of our offers.
    class Reader {
    public:
        explicit Reader(Session& session) : session_(session) {}
        [[nodiscard]] bool awaits_copies() const { return !copies_.empty(); }

    private:
        friend Offers;
        struct Request {
            wire::Range range; ///< Its `offset` counts the bytes that have been copied.
            Session::Claim claim;
        };
        Session& session_;
        std::list<Request> copies_;
    };

    Offers(Context& context, Pinning& pinning)
        : context_(context), pinning_(pinning), last_name_(context.random() >> 2) {}

    /// Never fails: what cannot be pinned is copied.
    Region& offer(std::byte* base, std::size_t length, RegionUse use, const Peer* to);
    /// Queues the start of a source for its one reader, if that saves the reader a round trip.
    void push(Region& source, Reader& reader);
    void withdraw(Region& region);
    /// For the very end: withdraws them all, and tells nobody.
    void clear() { offers_.clear(); }

    /// The pin of a window that holds these local bytes, if it has one.
    static Pin pin_of(const Region* region, const std::byte* base, std::uint64_t length);
    /// The region that lets this peer do this to these bytes, or null.
    const Region* permit(const Peer& peer, std::uint64_t name, std::uint64_t address, std::uint64_t length,
                         RegionUse as);

    // Each returns false if the record is malformed.
    bool on_request(Reader& reader, wire::Kind kind, Bytes payload);
    bool on_release(Reader& reader, Bytes payload);
    bool on_put_data(Session& writer, Bytes payload);

    /// Sends what the peer asked to have copied, as far as credits allow.
    void send_copies(Reader& reader);
    /// The peer is gone, and its links are closed.
    void forget(Reader& reader);

private:
    /// A chunk pinned for one reader.
    struct Grant {
        Reader* reader; ///< Null for the first chunk, whose key travels in the handle.
        std::uint64_t request;
        Pinning::Chunk pin;
        Session::Claim claim;
    };

    struct Offer : Region {
        RegionUse use;
        const Peer* to;
        Pin whole;
        std::string refusal; ///< Why a window is not pinned.
        std::list<Grant> grants;
        std::list<std::pair<Reader*, Reader::Request>> waiting;
    };

    Offer* find(const Peer& peer, std::uint64_t name, std::uint64_t address, std::uint64_t length,
                RegionUse as);
    [[nodiscard]] bool may_push(const Session* to, std::uint64_t length) const;
    void pin_source(Offer& offer, std::byte* base);
    void pin_target(Offer& offer, std::byte* base);
    void warn_of_unpinned(const Offer& window);
    void grant_waiting(Offer& offer);
    void start_copy(Reader& reader, Reader::Request request);

    Context& context_;
    Pinning& pinning_;
    std::uint64_t last_name_;
    std::unordered_map<std::uint64_t, Offer> offers_;
    std::size_t sources_ = 0;
    bool last_was_lone_ = true;
    bool warned_of_window_ = false;
};

} // namespace ibring
