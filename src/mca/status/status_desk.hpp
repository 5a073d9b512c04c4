// Answers ibring-status for this rank.
#pragma once

#include "engine/progress_thread.hpp"
#include "mca/job.hpp"
#include "status/listener.hpp"
#include "status/rank_report.hpp"

namespace ibring::mca {

/// Only the program's thread may ask Open MPI what the program waits for. So that thread answers if it is
/// polling, and the progress thread does only when the program has been away for a while.
class StatusDesk final : public Observer {
public:
    StatusDesk(const Job& job, Engine& engine, AnyFabric& fabric);

    [[nodiscard]] int descriptor() const override { return listener_.descriptor(); }
    void on_readable() override { listener_.accept(); }
    void program_looks(Time now) override;
    std::optional<Time> stand_in_looks(Time now) override;
    /// For teardown, when there is no progress thread, and Open MPI has no requests left.
    void answer_alone();

private:
    void note_traffic(Time now);
    [[nodiscard]] status::RankReport report(Time now) const;
    void add_requests(status::RankReport& report) const;

    const Job& job_;
    Engine& engine_;
    AnyFabric& fabric_;
    status::Listener listener_;
    /// While the progress thread leaves a question to the program.
    struct Deferral {
        Time since;
        Time last_pass; ///< When `passes` was last found to have changed.
        unsigned passes = 0;
    };
    std::optional<Deferral> deferral_;
    Time traffic_seen_;
    std::uint64_t traffic_ = 0;
};

} // namespace ibring::mca
