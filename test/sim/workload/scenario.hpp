// One seed's job, from start-up to teardown, with the faults that strike it.
#pragma once

#include "sim/cluster/cluster.hpp"
#include "sim/workload/application.hpp"
#include "sim/workload/plan.hpp"

namespace ibring::sim {

/// What a run did. Equal seeds give equal outcomes.
struct Outcome {
    Counters totals;
    Time duration{};
    std::uint64_t last_random = 0;
};

class Scenario {
public:
    Scenario(std::uint64_t seed, bool verbose);
    ~Scenario();

    /// Aborts at the first violation.
    Outcome run();

    Application& operator[](PeerId rank) { return *applications_.at(rank); }
    /// An application has done or seen something. Faults strike at these moments, so they meet traffic.
    void advanced();
    void maybe_leave(Application& application);
    [[nodiscard]] bool was_killed(PeerId rank) const { return fates_[rank] == Fate::killed; }
    /// Whether a rank that runs is owed all that `sender` has sent.
    [[nodiscard]] bool must_arrive(PeerId sender) const;
    /// The bytes of some recent write or send.
    Bytes overheard();

private:
    enum class Fate { stays, told_to_leave, killed };

    Random planning_;

public:
    const Plan plan;

private:
    void schedule_faults();
    void break_something();
    void kill_someone();
    Application& anyone();
    [[nodiscard]] std::string unfinished() const;
    [[nodiscard]] Time patience() const;
    void settle(Time longest_wait);
    void check_credits();
    void tear_down();

    // The transports, which the cluster owns, must end before the memory that they were given.
    std::vector<std::unique_ptr<Application>> applications_;
    Cluster cluster_;
    Random& random_;
    std::vector<Fate> fates_;
    std::multimap<std::uint64_t, std::function<void()>> faults_; ///< By the step that they strike at.
    std::uint64_t steps_ = 0;
    Time last_step_{};
    Time disturbed_until_{};
    std::array<std::vector<std::byte>, 16> overheard_;
};

} // namespace ibring::sim
