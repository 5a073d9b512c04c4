// Prints results as they come: a table for people, CSV or JSON for programs.
#pragma once

#include "tools/bench/result.hpp"

#include <iosfwd>
#include <memory>

namespace ibring::bench {

/// Rises when a field of the CSV or JSON output goes away or changes its meaning.
inline constexpr int format_version = 1;

class Report {
public:
    virtual ~Report() = default;
    virtual void add(const Result& result) = 0; ///< In the plan's order.
    virtual void finish() {}
};

/// The arguments must outlive the report.
std::unique_ptr<Report> make_table_report(const Plan& plan, const Job& job, std::ostream& out);
std::unique_ptr<Report> make_csv_report(const Plan& plan, const Job& job, std::ostream& out);
std::unique_ptr<Report> make_json_report(const Plan& plan, const Job& job, std::ostream& out);

} // namespace ibring::bench
