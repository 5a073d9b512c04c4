// One peer: a UCP endpoint, and the queue that gives its requests the order that UCP does not promise.
#pragma once

#include "fabric/ucx/cross_memory.hpp"
#include "fabric/ucx/reports.hpp"
#include "fabric/ucx/target.hpp"
#include "fabric/ucx/worker.hpp"

#include <array>
#include <list>

namespace ibring::ucx {

class Link;

inline constexpr std::uint32_t inline_capacity = 256;

inline constexpr const char* unreachable_remedy =
    "check that the peer is running, and that UCX_TLS and UCX_NET_DEVICES leave a transport that reaches it";

/// A probe moves nothing, and ends when all before it have arrived.
enum class Verb : std::uint8_t { hello, send, write, read, probe };

struct Request {
    Verb verb = Verb::send;
    Buffer buffer;
    Work work{};
    std::uint64_t address = 0;
    Target target;

    [[nodiscard]] bool accesses_memory() const { return verb == Verb::write || verb == Verb::read; }
};

/// A request in a link's queue.
struct Queued : Request {
    void* operation = nullptr; ///< UCP's request, until it ends.
    void* flush = nullptr;     ///< Likewise.
    std::array<std::byte, inline_capacity> inline_bytes;
};

/// What all links share.
struct Switchboard {
    Worker& worker;
    Reports& reports;
    PeerId self;
    const Process& process;
    std::list<Queued> spare;
    std::vector<Link*> busy; ///< The links that want `advance` called.
};

class Link {
public:
    Link(Switchboard& board, LinkId id, PeerId peer, LinkTraits traits);
    ~Link();
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    /// A link to this process needs no endpoint, and is not opened.
    void open(const Address& address);
    /// Reports `connected`, once.
    void announce();

    [[nodiscard]] LinkId id() const { return id_; }
    /// True once `connect_failed` has been reported: the protocol never learns of this link.
    [[nodiscard]] bool stillborn() const { return failure_reported_ && !announced_; }
    [[nodiscard]] bool connecting() const { return !announced_ && !failed(); }
    [[nodiscard]] bool failed() const { return failure_.has_value(); }
    [[nodiscard]] bool uses_cross_memory() const { return cross_memory_.has_value(); }

    std::optional<Target> import(Bytes bytes);
    void post(const Request& request);
    /// Ends the link for a request that no link could carry.
    void reject(Work work, const char* cause);

    /// Starts and retires what it can. False when nothing is left, and the link must leave the busy list.
    bool advance();
    /// Whether `advance` has something to do without more progress by UCX.
    [[nodiscard]] bool can_advance() const;

private:
    struct Failure {
        WorkStatus status;
        const char* cause;
    };

    [[nodiscard]] bool loops_back() const { return peer_ == board_.self; }
    [[nodiscard]] bool is_direct(const Request& request) const;

    void enqueue(const Request& request);
    void make_busy();
    bool step();
    bool start(Queued& request);
    void execute(const Request& request);
    void* hand_to_ucp(const Request& request);
    void* flush();
    void* track(ucs_status_ptr_t result);
    bool ended(void*& operation);
    void finish(const Request& request);

    void fail(WorkStatus status, const char* cause);
    void report_failure();
    void shut();

    Switchboard& board_;
    LinkId id_;
    PeerId peer_;
    LinkTraits traits_;
    Process peer_process_;
    ucp_ep_h endpoint_ = nullptr;
    std::optional<CrossMemory> cross_memory_;

    std::list<Queued> queue_;
    std::list<Queued>::iterator unstarted_ = queue_.end();
    bool unflushed_writes_ = false;
    bool busy_ = false;
    bool announced_ = false;
    std::optional<Failure> failure_;
    std::string detail_; ///< UCX's words for the failure, if it had any.
    bool failure_reported_ = false;
};

} // namespace ibring::ucx
