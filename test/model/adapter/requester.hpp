// The sending half of a queue pair.
//
// A request is posted, issued, finished and freed, each in order. One that cannot reach its target waits, as
// if it were being sent again, until the queue pair's retries would have run out. A peer that is merely slow
// never causes a failure, so tests do not depend on a quiet machine.
#pragma once

#include "adapter/request.hpp"

#include <random>

namespace model {

class Requester {
public:
    explicit Requester(QueuePair& owner);

    /// Returns 0 or an errno value.
    int post(const ibv_send_wr& posted);
    /// True if anything moved.
    bool advance();
    /// Whether `advance` has work that cannot wait for `supervise`.
    [[nodiscard]] bool is_awaited() const { return finished_ < awaited_; }
    /// Called now and then. Notices a peer that has died or stopped. True if requests are unfinished.
    bool supervise();

    void free_up_to(std::uint64_t position) { freed_ = position; }
    void flush(ibv_wc_status first);
    void reset();

private:
    Request& at(std::uint64_t position) { return requests_[position & (requests_.size() - 1)]; }

    int fill(Request& request, const ibv_send_wr& posted);
    [[nodiscard]] ibv_wc_status check_locally(const Request& request) const;
    [[nodiscard]] const Endpoint* target_of(const Request& request) const;
    [[nodiscard]] bool is_acknowledged(const Request& request) const;

    bool issue(Request& request);
    Time start(Request& request);
    bool emit(const Request& request, const Endpoint& target, Packet::Kind kind, Time arrival);
    bool issue_datagram(Request& request);
    bool move(Request& request);
    bool fetch();
    bool finish(Time now);
    void complete(ibv_wc_status status);
    void watch_oldest(Time now);

    QueuePair& owner_;
    std::vector<Request> requests_;
    std::uint64_t posted_ = 0;
    std::uint64_t issued_ = 0;
    std::uint64_t fetched_ = 0; ///< No read before this has bytes left to copy.
    std::uint64_t finished_ = 0;
    std::uint64_t freed_ = 0;
    std::uint64_t awaited_ = 0; ///< One past the last request that needs more than an acknowledgement.
    std::uint64_t supervised_ = UINT64_MAX;
    std::uint64_t nudged_ = UINT64_MAX;
    std::uint32_t sequence_ = 0;
    std::uint32_t datagrams_ = 0;
    std::optional<Time> unreachable_since_;
    std::minstd_rand dice_;
};

} // namespace model
