"""The measures that ibring-bench and perftest serve."""

import statistics
from pathlib import Path

from .bed import Json
from .cases import KIB, MIB, SIX, Case, parse_size
from .contest import Contest, Results, results_json, turn
from .plot import log_log_plot
from .report import Section, as_bandwidth, as_time, figure_rows, table

STREAM_MESSAGE = KIB
RING_MULTIPLES = 1, 4, 16
COUNTERS = "work_requests", "completions", "registrations", "cache_hits", "pipeline_chunks", "credit_updates"


def ratios(results: Results, ours: list[str], peers: list[str]) -> list[Json]:
    """Each of ours over the best peer at each timing, and over every other contestant. Below 1 is faster."""
    medians = {name: {case: series.median for case, series in row.items()} for name, row in results.items()}
    bases = {"best peer": {case: min(medians[name][case] for name in peers) for case in SIX}} if len(peers) > 1 else {}
    found = []
    for name in ours:
        # A variant is compared with plain ibring and with the best of the peers, which keeps the table narrow.
        others = [other for other in results if other not in ours] if name == ours[0] else [ours[0]]
        if name != ours[0] and len(peers) == 1:
            others += peers
        for base, figures in {**bases, **{other: medians[other] for other in others}}.items():
            each = {str(case): medians[name][case] / figures[case] for case in SIX if case in figures}
            mean = statistics.geometric_mean(each.values()) if len(each) == len(SIX) else None
            found.append({"of": name, "over": base, "each": each, "geometric_mean": mean, "worst": max(each.values())})
    return found


def six(contest: Contest) -> Section:
    results = contest.time("six", SIX)
    ours = [one.name for one in contest.present("ibring") if one.name in results]
    peers = [one.name for one in contest.present("peer") if one.name in results]
    compared = ratios(results, ours, peers)
    text = table("The six timings: microseconds per message", ["", *results], figure_rows(results, SIX, as_time))

    def cell(ratio: float | None) -> str:
        return "-" if ratio is None else f"{ratio:.2f}"

    if compared:
        rows = [[str(case), *(cell(ratio["each"].get(str(case))) for ratio in compared)] for case in SIX]
        rows.append(["geometric mean", *(cell(ratio["geometric_mean"]) for ratio in compared)])
        rows.append(["worst", *(cell(ratio["worst"]) for ratio in compared)])
        heading = ["", *(f"{ratio['of']} / {ratio['over']}" for ratio in compared)]
        text += table("Ratios of the medians: below 1 is faster", heading, rows)
    return Section(text, {"timings": results_json(results), "ratios": compared})


def sweep(contest: Contest, sizes: list[int], directory: Path, caption: str) -> Section:
    cases = {test: [Case(test, size) for size in sizes] for test in ("latency", "bandwidth")}
    results = contest.time("sweep", cases["latency"] + cases["bandwidth"])
    text = ""
    for test, title, figure in (
        ("latency", "One-way latency: microseconds", as_time),
        ("bandwidth", "One-way bandwidth: MB/s", as_bandwidth),
    ):
        text += table(title, ["", *results], figure_rows(results, cases[test], figure))
        curves = {
            name: [(case.size, figure(case, row[case].median)) for case in cases[test]] for name, row in results.items()
        }
        if curves:
            (directory / f"{test}.svg").write_text(log_log_plot(title, caption, curves), encoding="utf-8")
    return Section(text, {"timings": results_json(results)})


def two_way(contest: Contest) -> Section:
    ring = parse_size(contest.bed.parameters["ring_size"])
    cases = [Case("two-way", STREAM_MESSAGE, multiple * ring // STREAM_MESSAGE) for multiple in RING_MULTIPLES]
    results = contest.time("two-way", cases)
    evenness = {
        name: min(series.median for series in row.values()) / max(series.median for series in row.values())
        for name, row in results.items()
    }
    rows = [*figure_rows(results, cases, as_bandwidth), ["lowest / best", *(f"{x:.2f}" for x in evenness.values())]]
    title = f"Two-way streams of 1, 4 and 16 times a ring of {ring // KIB} KiB: MB/s"
    data = {"ring_size": ring, "timings": results_json(results), "lowest_over_best": evenness}
    return Section(table(title, ["", *results], rows), data)


def counters(contest: Contest, sizes: list[int]) -> Section:
    cases = [*(Case("latency", size) for size in sizes), Case("rate", 8), Case("fresh", 8 * MIB)]
    fields = [f"{name}_per_message" for name in COUNTERS]
    section = Section("", {})
    for one in contest.present("ibring"):
        with turn(one, "counters"):
            rows = contest.run_bench(one, cases, "--counters")
            section.data[one.name] = list(rows.values())
            section.text += table(
                f"Per message, at both ends together: {one.name}",
                ["", *(name.replace("_", " ") for name in COUNTERS)],
                [[str(case), *(f"{row[field]:.3f}" for field in fields)] for case, row in rows.items()],
            )
    return section
