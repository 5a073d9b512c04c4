#include "tools/bench/report.hpp"
#include "tools/units.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

namespace ibring::bench {
namespace {

/// At least three significant digits.
std::string number(double value) {
    return fmt::format("{:.{}f}", value, value < 1 ? 3 : value < 10 ? 2 : value < 1000 ? 1 : 0);
}

std::string transport_text(const Job& job) {
    if (job.over_ibring) {
        return job.fabric.empty() ? "ibring" : fmt::format("ibring ({} fabric)", job.fabric);
    }
    return job.components.empty() ? "NOT ibring"
                                  : fmt::format("NOT ibring (loaded: {})", fmt::join(job.components, " "));
}

/// A table for each family, with a column for each test, and a row for each size and window.
class TableReport final : public Report {
public:
    TableReport(const Plan& plan, const Job& job, std::ostream& out) : plan_(plan), job_(job), out_(out) {
        out_ << fmt::format(
            "Transport: {}\n{}, {} ranks, {}\n\n", transport_text(job), job.library, job.ranks,
            job.hosts.front() == job.hosts.back() ? "within " + job.hosts.front()
                                                  : fmt::format("between {}", fmt::join(job.hosts, " and ")));
        print_heading(plan.cases.front().test->family);
    }

    void add(const Result& result) override {
        results_.push_back(result);
        const std::size_t next = results_.size();
        if (next == plan_.cases.size() || !fits_row(plan_.cases[next])) {
            print_row();
            row_start_ = next;
        }
        if (next != plan_.cases.size() && plan_.cases[next].test->family != result.what.test->family) {
            out_ << '\n';
            print_heading(plan_.cases[next].test->family);
        }
    }

    void finish() override {
        if (job_.ranks > 2) {
            print_slowest_pairs();
        }
        if (plan_.counters) {
            print_counters();
        }
        if (plan_.verify) {
            out_ << "\nEvery byte was verified. The timings include the check.\n";
        }
    }

private:
    static std::string cell(std::string_view text) { return fmt::format(" {:>11}", text); }

    [[nodiscard]] bool streams() const { return std::ranges::any_of(columns_, &Test::streams); }

    [[nodiscard]] const Result* in_row(const Test* test) const {
        for (std::size_t i = row_start_; i < results_.size(); ++i) {
            if (results_[i].what.test == test) {
                return &results_[i];
            }
        }
        return nullptr;
    }

    [[nodiscard]] bool fits_row(const Case& next) const {
        const Case& last = results_.back().what;
        return next.test->family == last.test->family && next.size == last.size &&
               in_row(next.test) == nullptr && (next.window == last.window || !last.test->streams());
    }

    void print_heading(Family family) {
        columns_.clear();
        for (const Test& test : tests) {
            if (test.family == family &&
                std::ranges::find(plan_.cases, &test, &Case::test) != plan_.cases.end()) {
                columns_.push_back(&test);
            }
        }
        std::string names = fmt::format("{:>9}", "size");
        std::string units(names.size(), ' ');
        for (const Test* test : columns_) {
            names += cell(test->name);
            if (test->figure == Figure::latency) {
                names += cell(test->name);
                units += cell("median us") + cell("99% us");
            } else if (test->figure == Figure::time) {
                units += cell("median us");
            } else {
                units += cell(test->figure == Figure::rate ? "messages/s" : "MB/s");
            }
        }
        out_ << names << (streams() ? "  window" : "") << '\n' << units << '\n' << std::flush;
    }

    void print_row() {
        std::string row = fmt::format("{:>9}", tools::size_text(results_.back().what.size));
        std::string window;
        for (const Test* test : columns_) {
            const Result* result = in_row(test);
            if (result == nullptr) {
                row += test->figure == Figure::latency ? cell("-") + cell("-") : cell("-");
                continue;
            }
            if (test->figure == Figure::latency) {
                row += cell(number(result->seconds.median * 1e6)) + cell(number(result->seconds.p99 * 1e6));
            } else if (test->figure == Figure::time) {
                row += cell(number(result->seconds.median * 1e6));
            } else {
                row += cell(number(test->figure == Figure::rate ? result->messages_per_second
                                                                : result->megabytes_per_second()));
            }
            if (test->streams()) {
                window = fmt::format("{:>8}", result->what.window);
            }
        }
        out_ << row << window << '\n' << std::flush;
    }

    void print_slowest_pairs() {
        constexpr std::string_view layout = "{:>9} {:<10} {:>11} {:>13}  {}\n";
        out_ << "\nThe slowest pair:\n"
             << fmt::format(layout, "size", "test", "median us", "over the mean", "ranks");
        const std::size_t pairs = job_.rank_hosts.size() / 2;
        for (const Result& result : results_) {
            const auto leader = static_cast<std::size_t>(result.slowest.leader);
            const double mean_rate = result.messages_per_second / static_cast<double>(pairs);
            out_ << fmt::format(layout, tools::size_text(result.what.size), result.what.test->name,
                                number(result.slowest.seconds * 1e6),
                                fmt::format("{:.2f}", result.slowest.seconds * mean_rate),
                                fmt::format("{} on {} and {} on {}", leader, job_.rank_hosts[leader],
                                            leader + pairs, job_.rank_hosts[leader + pairs]));
        }
    }

    void print_counters() {
        constexpr std::string_view layout = "{:>9} {:<10} {:>14} {:>12} {:>14} {:>11}\n";
        out_ << "\nPer message, at both ends together:\n"
             << fmt::format(layout, "size", "test", "work requests", "completions", "registrations",
                            "cache hits");
        for (const Result& result : results_) {
            const auto count = [&](const char* name) {
                return fmt::format("{:.3f}", result.counters.at(name));
            };
            out_ << fmt::format(layout, tools::size_text(result.what.size), result.what.test->name,
                                count("work_requests"), count("completions"), count("registrations"),
                                count("cache_hits"));
        }
    }

    const Plan& plan_;
    const Job& job_;
    std::ostream& out_;
    std::vector<const Test*> columns_;
    std::vector<Result> results_;
    std::size_t row_start_ = 0;
};

} // namespace

std::unique_ptr<Report> make_table_report(const Plan& plan, const Job& job, std::ostream& out) {
    return std::make_unique<TableReport>(plan, job, out);
}

} // namespace ibring::bench
