// One peer: a UCP endpoint, and the queue that gives its requests the order that UCP does not promise.
#pragma once

#include "fabric/ucx/cross_memory.hpp"
#include "fabric/ucx/message_order.hpp"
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
    std::uint64_t receipt = 0; ///< It is not over until the peer has confirmed this many messages.
    DataHeader header{};
    std::array<std::byte, inline_capacity> inline_bytes;
};

/// What all links share.
struct LinkContext {
    Worker& worker;
    Reports& reports;
    PeerId self;
    const Process& process;
    std::list<Queued> spare;
    std::vector<Link*> busy; ///< The links that want `advance` called.
};

class Link {
public:
    Link(LinkContext& context, LinkId id, PeerId peer, LinkTraits traits);
    ~Link();
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    /// A link to this process needs no endpoint, and is not opened.
    void open(const Address& address);
    /// Reports `connected`, once.
    void announce();

    [[nodiscard]] LinkId id() const { return id_; }
    /// True once `connect_failed` has been reported: the protocol never learns of this link.
    [[nodiscard]] bool never_connected() const { return failure_reported_ && !announced_; }
    [[nodiscard]] bool connecting() const { return !announced_ && !failed(); }
    [[nodiscard]] bool failed() const { return failure_.has_value(); }
    [[nodiscard]] bool uses_cross_memory() const { return cross_memory_.has_value(); }

    std::optional<Target> import(Bytes bytes);
    void post(const Request& request);
    /// Ends the link for a request that no link could carry.
    void reject(Work work, const char* cause);

    // From UCX's progress.
    void receive(const DataHeader& header, Bytes bytes);
    void receive(const Receipt& receipt);

    /// Starts and retires what it can. False when nothing is left, and the link must leave the busy list.
    bool advance();
    /// Whether `advance` has something to do without more progress by UCX.
    [[nodiscard]] bool can_advance() const;

private:
    struct Failure {
        WorkStatus status;
        const char* cause;
    };

    /// How a request travels.
    enum class Path : std::uint8_t {
        direct,  ///< This process copies the bytes, at once.
        message, ///< An active message, which the peer handles in turn.
        rma,     ///< UCP's put or get.
    };

    /// The writes that have been started, and are not known to be in the peer's memory.
    struct WritesInFlight {
        bool messages = false;
        bool puts = false;
        std::uint64_t begin = UINT64_MAX; ///< One range that covers them all.
        std::uint64_t end = 0;
    };

    [[nodiscard]] bool loops_back() const { return peer_ == context_.self; }
    [[nodiscard]] Path path_of(const Request& request) const;
    [[nodiscard]] bool must_wait(const Request& request, Path path) const;

    void enqueue(const Request& request);
    void make_busy();
    bool step();
    bool start(Queued& request);
    void execute(const Request& request);
    void* hand_to_ucp(Queued& request, Path path);
    void* send_message(MessageId id, Bytes header, const Buffer& buffer);
    void confirm_writes(Queued& request);
    void send_receipt();
    void* track(ucs_status_ptr_t result);
    bool ended(void*& operation);
    bool ended(Queued& request);
    void finish(const Request& request);

    void fail(WorkStatus status, const char* cause);
    void report_failure();
    void shut();

    LinkContext& context_;
    LinkId id_;
    PeerId peer_;
    LinkTraits traits_;
    Process peer_process_;
    ucp_ep_h endpoint_ = nullptr;
    std::optional<CrossMemory> cross_memory_;

    std::list<Queued> queue_;
    std::list<Queued>::iterator unstarted_ = queue_.end();
    WritesInFlight in_flight_;
    bool needs_receipt_ = false; ///< A write has gone as a message since a receipt was last asked for.
    bool needs_flush_ = false;   ///< A put has been started since the last flush.
    MessageOrder order_;
    void* receipt_operation_ = nullptr;

    bool busy_ = false;
    bool announced_ = false;
    std::optional<Failure> failure_;
    std::string detail_; ///< UCX's words for the failure, if it had any.
    bool failure_reported_ = false;
};

} // namespace ibring::ucx
