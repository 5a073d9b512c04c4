#include "tools/bench/measure.hpp"

#include "ibring/counters.hpp"

#include <algorithm>
#include <numeric>

namespace ibring::bench {
namespace {

constexpr std::size_t greeting_rounds = 64;
constexpr std::size_t least_warm_up = 2; // A cache may register a buffer only when it sees it again.
constexpr std::size_t least_samples = 3;
constexpr std::size_t most_samples = std::size_t{1} << 24;
constexpr double warm_up_share = 0.2;
constexpr double batch_share = 0.1;

template <typename T>
void sum_on_rank_0(Pair pair, std::span<T> values, MPI_Datatype type) {
    MPI_Reduce(pair.rank == 0 ? MPI_IN_PLACE : values.data(), values.data(), static_cast<int>(values.size()),
               type, MPI_SUM, 0, MPI_COMM_WORLD);
}

std::string library_name() {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string name = text.data();
    return name.substr(0, name.find_first_of(",\n"));
}

/// Of every rank, on rank 0. Elsewhere the names are empty.
std::vector<std::string> host_names(Pair pair) {
    using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
    Name own{};
    std::vector<Name> all(static_cast<std::size_t>(pair.ranks));
    int length = 0;
    MPI_Get_processor_name(own.data(), &length);
    MPI_Gather(own.data(), sizeof(Name), MPI_CHAR, all.data(), sizeof(Name), MPI_CHAR, 0, MPI_COMM_WORLD);
    std::vector<std::string> names;
    names.reserve(all.size());
    for (const Name& name : all) {
        names.emplace_back(name.data());
    }
    return names;
}

} // namespace

Job meet(Pair pair, const CounterProbe& probe, std::vector<std::string> components) {
    std::vector<double> rounds(greeting_rounds);
    const std::uint64_t before = probe.messages_sent();
    make_message_exchange({&tests.front(), 8, 1}, pair, /*verify=*/true)->run(rounds);
    const bool over_ibring = probe.messages_sent() - before >= greeting_rounds;
    const std::vector<std::string> hosts = host_names(pair);
    return {.library = library_name(),
            .ranks = pair.ranks,
            .hosts = {hosts.front(), hosts[hosts.size() / 2]},
            .over_ibring = over_ibring,
            .fabric = over_ibring ? probe.fabric() : "",
            .components = std::move(components),
            .rank_hosts = hosts};
}

Result Sampler::measure() {
    if (!exchange_) {
        run(warm_up_share * plan_.seconds, least_warm_up);
    }
    run(plan_.seconds, plan_.turns ? 1 : least_samples);

    Result result{.what = case_, .samples = rounds_.size()};
    const std::size_t messages_per_round = case_.messages_per_round();
    result.messages = result.samples * messages_per_round * static_cast<std::size_t>(pair_.ranks / 2);
    for (double& round : rounds_) {
        round /= static_cast<double>(messages_per_round);
    }
    result.seconds = Spread::of(std::move(rounds_));
    result.messages_per_second = pair_.leads() ? 1 / result.seconds.median : 0;
    sum_on_rank_0(pair_, std::span(&result.messages_per_second, 1), MPI_DOUBLE);
    const SlowestPair own{pair_.leads() ? result.seconds.median : -1, pair_.rank};
    MPI_Reduce(&own, &result.slowest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, 0, MPI_COMM_WORLD);
    if (plan_.counters) {
        sum_on_rank_0(pair_, std::span(counted_), MPI_UINT64_T);
        for (std::size_t row = 0; row < counter_table.size(); ++row) {
            if (counter_table[row].kind == CounterKind::count) {
                result.counters[std::string(counter_table[row].name)] =
                    static_cast<double>(counted_[row]) / static_cast<double>(result.messages);
            }
        }
    }
    return result;
}

/// Between batches, untimed, rank 0 tells the others how many rounds come next.
void Sampler::run(double seconds, std::size_t least) {
    rounds_.clear();
    counted_.assign(counter_table.size(), 0);
    const double end = MPI_Wtime() + seconds;
    while (true) {
        const bool enough = rounds_.size() >= least && (MPI_Wtime() >= end || rounds_.size() >= most_samples);
        std::uint64_t count = enough ? 0 : batch_;
        MPI_Bcast(&count, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        if (count == 0) {
            return;
        }
        run_batch(count);
    }
}

void Sampler::run_batch(std::size_t count) {
    const bool fresh = case_.test->buffers == Buffers::fresh;
    if (fresh || !exchange_) {
        exchange_.reset(); // First, so that new mappings may take the old ones' addresses, as in a program.
        const auto make =
            case_.test->family == Family::one_sided ? make_window_exchange : make_message_exchange;
        exchange_ = make(case_, pair_, plan_.verify);
    }
    rounds_.resize(rounds_.size() + count);
    const std::span<double> batch = std::span(rounds_).last(count);
    MPI_Barrier(MPI_COMM_WORLD);
    const std::vector<std::uint64_t> before = read_counters();
    exchange_->run(batch);
    const std::vector<std::uint64_t> after = read_counters();
    for (std::size_t row = 0; row < before.size(); ++row) {
        counted_[row] += after[row] - before[row];
    }
    if (!fresh && std::accumulate(batch.begin(), batch.end(), 0.0) < batch_share * plan_.seconds / 2) {
        batch_ *= 2;
    }
}

std::vector<std::uint64_t> Sampler::read_counters() const {
    return plan_.counters ? probe_.read() : std::vector<std::uint64_t>{};
}

} // namespace ibring::bench
