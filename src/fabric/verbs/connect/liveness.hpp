// Tells a peer that is stopped, as by a debugger, from one that is gone or cut off.
//
// No adapter answers a stranger by itself, but a kernel completes a TCP connection for a stopped process. So
// each rank listens on a TCP port, and closes every connection as soon as it comes. No byte is ever sent or
// read. A connection that stays open has reached a process that exists and does not run.
#pragma once

#include "common/owned.hpp"
#include "fabric/verbs/connect/pairing.hpp"

#include <map>

namespace ibring::verbs {

class Liveness {
public:
    enum class Verdict {
        unknown, ///< Not asked, or its host does not answer.
        running,
        stopped, ///< Or too busy to have answered yet.
        ended,
    };

    /// A rank that does not listen, or cannot, works all the same.
    explicit Liveness(bool listening);

    /// 0 if it does not listen.
    [[nodiscard]] std::uint16_t port() const { return port_; }
    /// Readable when a peer asks. Negative when there is nothing to wait for.
    [[nodiscard]] int descriptor() const { return port_ == 0 || out_of_descriptors_ ? -1 : listener_.get(); }
    /// To be called after each wait.
    void serve(bool readable);

    /// Does nothing while an earlier question is open.
    void ask(PeerId peer, const Path& path);
    /// Closes the question, unless the peer is stopped: that one takes no connection off its queue.
    Verdict take_verdict(PeerId peer);
    void forget(PeerId peer) { questions_.erase(peer); }

private:
    struct Question {
        explicit Question(int descriptor) : socket(descriptor) {}

        OwnedDescriptor socket;
        Time asked{};
        int error = 0; ///< From `connect`, if it failed at once.
    };

    static Verdict verdict_of(const Question& question);

    OwnedDescriptor listener_;
    std::uint16_t port_ = 0;
    bool out_of_descriptors_ = false;
    std::map<PeerId, Question> questions_;
};

} // namespace ibring::verbs
