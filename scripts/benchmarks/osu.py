"""A second opinion: the contestants' order by the OSU Micro-Benchmarks."""

from pathlib import Path

from .bed import Failure
from .cases import KIB, Case, Timings
from .contest import Contest
from .contestants import Contestant
from .report import Section, as_bandwidth, figure_rows, table
from .series import results_json

WINDOW = 64  # OSU's
CASES = [Case("osu_latency", 8), Case("osu_bw", 256 * KIB), Case("osu_mbw_mr", 8)]
UNITS = {"osu_latency": "microseconds", "osu_bw": "MB/s", "osu_mbw_mr": "messages/s"}


def find_programs(directory: Path) -> dict[str, Path]:
    programs = {}
    for case in CASES:
        found = sorted(path for path in directory.rglob(case.test) if path.is_file())
        if not found:
            raise Failure(f"there is no {case.test} under {directory}")
        programs[case.test] = found[0].resolve()
    return programs


def microseconds(case: Case, output: str) -> float:
    for fields in map(str.split, output.splitlines()):
        if fields[:1] == [str(case.size)] and float(fields[1]) > 0:
            if case.test == "osu_latency":
                return float(fields[1])
            return case.size / float(fields[1]) if case.test == "osu_bw" else 1e6 / float(fields[2])
    raise Failure(f"{case.test} printed no result")


def in_own_unit(case: Case, time: float) -> float:
    return {"osu_latency": time, "osu_bw": as_bandwidth(case, time), "osu_mbw_mr": 1e6 / time}[case.test]


def order(contest: Contest, programs: dict[str, Path]) -> Section:
    def measure(contestant: Contestant) -> Timings:
        timings = {}
        for case in CASES:
            window = 1 if case.test == "osu_latency" else WINDOW
            count = contest.bed.iterations(case.size, contest.seconds, window)
            warm_up = max(count // 5, 100 // window, 2)
            command = [str(programs[case.test]), "-m", f"{case.size}:{case.size}", "-i", str(count), "-x", str(warm_up)]
            timings[case] = microseconds(case, contest.bed.run_pair(contestant.launcher, command, command))
        return timings

    results = contest.interleave("osu", contest.present("ibring", "peer"), measure)
    orders = {case.test: sorted(results, key=lambda name: results[name][case].median) for case in CASES}
    rows = [
        [f"{row[0]}, {UNITS[case.test]}", *row[1:], ", ".join(orders[case.test])]
        for case, row in zip(CASES, figure_rows(results, CASES, in_own_unit))
    ]
    text = table("OSU Micro-Benchmarks", ["", *results, "fastest first"], rows)
    return Section(text, {"timings": results_json(results), "fastest_first": orders})
