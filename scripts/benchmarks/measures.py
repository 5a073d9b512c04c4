"""The measures that ibring-bench and perftest serve."""

import statistics
from pathlib import Path

from .bed import Json
from .cases import KIB, MIB, Case, parse_size
from .contest import Contest, turn
from .plot import log_log_plot, ratio_plot
from .report import Figure, Section, as_bandwidth, as_time, figure_rows, table
from .series import Results, Series, results_json

STREAM_MESSAGES = KIB, 8 * KIB
RING_MULTIPLES = 1, 4, 16
COUNTERS = "work_requests", "completions", "registrations", "cache_hits", "pipeline_chunks", "credit_updates"


def fastest(field: list[Series]) -> Series:
    return min(field, key=lambda series: series.over(field[0]))


def ratios(results: Results, cases: list[Case], ours: list[str], peers: list[str]) -> list[Json]:
    """Each of ours over the best peer at each timing, and over every other contestant. Below 1 is faster."""
    bases: Results = {}
    if len(peers) > 1:
        bases["best peer"] = {case: fastest([results[name][case] for name in peers]) for case in cases}
    found = []
    for name in ours:
        # A variant is compared with plain ibring and with the best of the peers, which keeps the table narrow.
        others = [other for other in results if other not in ours] if name == ours[0] else [ours[0]]
        if name != ours[0] and len(peers) == 1:
            others += peers
        for base, row in {**bases, **{other: results[other] for other in others}}.items():
            each = {str(case): results[name][case].over(row[case]) for case in cases if case in row}
            mean = statistics.geometric_mean(each.values()) if len(each) == len(cases) else None
            found.append({"of": name, "over": base, "each": each, "geometric_mean": mean, "worst": max(each.values())})
    return found


def compare(contest: Contest, what: str, cases: list[Case], apart: bool = False) -> Section:
    return comparison(contest, what, cases, contest.time(what, cases, apart=apart))


def comparison(contest: Contest, what: str, cases: list[Case], results: Results) -> Section:
    ours = [one.name for one in contest.present("ibring") if one.name in results]
    peers = [one.name for one in contest.present("peer") if one.name in results]
    compared = ratios(results, cases, ours, peers)
    text = table(f"{what.capitalize()}: microseconds", ["", *results], figure_rows(results, cases, as_time))

    def cell(ratio: float | None) -> str:
        return "-" if ratio is None else f"{ratio:.2f}"

    if compared:
        rows = [[str(case), *(cell(ratio["each"].get(str(case))) for ratio in compared)] for case in cases]
        rows.append(["geometric mean", *(cell(ratio["geometric_mean"]) for ratio in compared)])
        rows.append(["worst", *(cell(ratio["worst"]) for ratio in compared)])
        heading = ["", *(f"{ratio['of']} / {ratio['over']}" for ratio in compared)]
        text += table("Ratios: below 1 is faster", heading, rows)
    return Section(text, {"timings": results_json(results), "ratios": compared})


def timings(contest: Contest, cases: list[Case], directory: Path, caption: str) -> Section:
    section = compare(contest, "timings", cases)
    for ratio in section.data["ratios"][:1]:
        title = f"Time with {ratio['of']} over time with {ratio['over'].replace('best', 'the better')}"
        (directory / "timings.svg").write_text(ratio_plot(title, caption, ratio["each"]), encoding="utf-8")
    return section


def draw(file: Path, title: str, caption: str, results: Results, cases: list[Case], figure: Figure) -> None:
    curves = {name: [(case.size, figure(case, row[case].median)) for case in cases] for name, row in results.items()}
    if curves and cases:
        file.write_text(log_log_plot(title, caption, curves), encoding="utf-8")


def latency_sweep(contest: Contest, cases: list[Case], directory: Path, caption: str) -> Section:
    results = contest.time("latency sweep", cases)
    for test, name, title in (
        ("echo", "reused", "Half a round trip in one buffer: microseconds"),
        ("single", "fresh", "One message between new buffers, and a barrier: microseconds"),
    ):
        draw(directory / f"{name}.svg", title, caption, results, [one for one in cases if one.test == test], as_time)
    return comparison(contest, "latency sweep", cases, results)


def sweep(contest: Contest, sizes: list[int], directory: Path, caption: str) -> Section:
    cases = {test: [Case(test, size) for size in sizes] for test in ("latency", "bandwidth")}
    results = contest.time("sweep", cases["latency"] + cases["bandwidth"])
    text = ""
    for test, title, figure in (
        ("latency", "One-way latency: microseconds", as_time),
        ("bandwidth", "One-way bandwidth: MB/s", as_bandwidth),
    ):
        text += table(title, ["", *results], figure_rows(results, cases[test], figure))
        draw(directory / f"{test}.svg", title, caption, results, cases[test], figure)
    return Section(text, {"timings": results_json(results)})


def two_way(contest: Contest) -> Section:
    ring = parse_size(contest.bed.parameters["ring_size"])
    section = Section("", {"ring_size": ring, "by_message_size": {}})
    for size in STREAM_MESSAGES:
        cases = [Case("two-way", size, max(multiple * ring // size, 1)) for multiple in RING_MULTIPLES]
        results = contest.time("two-way", cases, together=True)
        evenness = {name: min(a.over(b) for a in row.values() for b in row.values()) for name, row in results.items()}
        rows = figure_rows(results, cases, as_bandwidth)
        rows.append(["lowest / best", *(f"{ratio:.2f}" for ratio in evenness.values())])
        title = f"Two-way streams of 1, 4 and 16 times a ring of {ring // KIB} KiB: MB/s"
        section.text += table(title, ["", *results], rows)
        section.data["by_message_size"][size] = {"timings": results_json(results), "lowest_over_best": evenness}
    return section


def counters(contest: Contest, sizes: list[int]) -> Section:
    cases = [*(Case("latency", size) for size in sizes), Case("rate", 8), Case("fresh", 8 * MIB)]
    fields = [f"{name}_per_message" for name in COUNTERS]
    section = Section("", {})
    for one in contest.present("ibring"):
        with turn(one, "counters"):
            rows = contest.count(one, cases)
            section.data[one.name] = list(rows.values())
            section.text += table(
                f"Per message, at both ends together: {one.name}",
                ["", *(name.replace("_", " ") for name in COUNTERS)],
                [[str(case), *(f"{row[field]:.3f}" for field in fields)] for case, row in rows.items()],
            )
    return section
