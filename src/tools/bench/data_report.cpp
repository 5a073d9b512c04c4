// CSV and JSON, from one list of fields.
#include "tools/bench/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <ostream>

namespace ibring::bench {
namespace {

using Json = nlohmann::ordered_json;

double rounded(double value) {
    return std::round(value * 1e4) / 1e4;
}

const char* transport_name(const Job& job) {
    return job.over_ibring ? "ibring" : "other";
}

Json fields(const Result& result) {
    Json row = {{"test", result.what.test->name},
                {"size", result.what.size},
                {"window", result.what.window},
                {"samples", result.samples},
                {"messages", result.messages},
                {"min_us", rounded(result.seconds.min * 1e6)},
                {"median_us", rounded(result.seconds.median * 1e6)},
                {"mean_us", rounded(result.seconds.mean * 1e6)},
                {"p99_us", rounded(result.seconds.p99 * 1e6)},
                {"max_us", rounded(result.seconds.max * 1e6)},
                {"megabytes_per_second", rounded(result.megabytes_per_second())},
                {"messages_per_second", rounded(result.messages_per_second)}};
    for (const auto& [name, count] : result.counters) {
        row[name + "_per_message"] = rounded(count);
    }
    row["slowest_pair"] = result.slowest.leader;
    row["slowest_median_us"] = rounded(result.slowest.seconds * 1e6);
    return row;
}

class CsvReport final : public Report {
public:
    CsvReport(const Plan& plan, const Job& job, std::ostream& out)
        : common_{{"format_version", format_version},
                  {"transport", transport_name(job)},
                  {"verified", plan.verify}},
          out_(out) {}

    void add(const Result& result) override {
        Json row = common_;
        row.update(fields(result));
        std::vector<std::string> names;
        std::vector<std::string> values; // None can hold a comma or a quote.
        for (const auto& [name, value] : row.items()) {
            names.push_back(name);
            values.push_back(value.is_string() ? value.get<std::string>() : value.dump());
        }
        if (!std::exchange(headed_, true)) {
            out_ << fmt::format("{}\n", fmt::join(names, ","));
        }
        out_ << fmt::format("{}\n", fmt::join(values, ",")) << std::flush;
    }

private:
    Json common_;
    std::ostream& out_;
    bool headed_ = false;
};

class JsonReport final : public Report {
public:
    JsonReport(const Plan& plan, const Job& job, std::ostream& out)
        : document_{{"format_version", format_version},
                    {"program", "ibring-bench " IBRING_VERSION},
                    {"mpi", job.library},
                    {"ranks", job.ranks},
                    {"hosts", job.hosts},
                    {"rank_hosts", job.rank_hosts},
                    {"transport", transport_name(job)},
                    {"fabric", job.fabric},
                    {"components", job.components},
                    {"verified", plan.verify},
                    {"results", Json::array()}},
          out_(out) {}

    void add(const Result& result) override { document_["results"].push_back(fields(result)); }
    void finish() override { out_ << document_.dump(2) << '\n'; }

private:
    Json document_;
    std::ostream& out_;
};

} // namespace

std::unique_ptr<Report> make_csv_report(const Plan& plan, const Job& job, std::ostream& out) {
    return std::make_unique<CsvReport>(plan, job, out);
}

std::unique_ptr<Report> make_json_report(const Plan& plan, const Job& job, std::ostream& out) {
    return std::make_unique<JsonReport>(plan, job, out);
}

} // namespace ibring::bench
