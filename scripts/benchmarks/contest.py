"""Runs the contestants in interleaved rounds, and sums the rounds up."""

import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import perftest
from .bed import Bed, Failure, Json, json_in
from .cases import Case, Timings
from .contestants import Contestant, Kind

BENCH_FORMAT = 1


@dataclass
class Series:
    """One contestant's figure for one case, from each round."""

    rounds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        """The range, over the median."""
        return (max(self.rounds) - min(self.rounds)) / self.median


Results = dict[str, dict[Case, Series]]  # by contestant


def results_json(results: Results) -> Json:
    return {
        name: [
            {**case._asdict(), "median_us": series.median, "spread": series.spread, "rounds_us": series.rounds}
            for case, series in row.items()
        ]
        for name, row in results.items()
    }


@contextmanager
def turn(contestant: Contestant, what: str) -> Iterator[None]:
    """Shows progress, and notes a failure so that the others can go on."""
    print(f"bench: {what}: {contestant.name}", file=sys.stderr, flush=True)
    try:
        yield
    except Failure as failure:
        contestant.failures.append(f"{what}: {failure}")
        print(f"bench: {contestant.name} FAILED: {failure}", file=sys.stderr, flush=True)


@dataclass
class Contest:
    bed: Bed
    contestants: list[Contestant]
    rounds: int
    seconds: float

    def present(self, *kinds: Kind) -> list[Contestant]:
        return [one for one in self.contestants if one.kind in kinds and not one.missing]

    def interleave(self, what: str, field: list[Contestant], measure: Callable[[Contestant], Timings]) -> Results:
        """Each round starts with another contestant, so that drift in the machine favours none."""
        results: Results = {one.name: {} for one in field}
        for number in range(self.rounds if field else 0):
            first = number % len(field)
            for one in field[first:] + field[:first]:
                if one.name not in results:
                    continue
                row = results.pop(one.name)  # It comes back unless this turn fails.
                with turn(one, f"{what}, round {number + 1} of {self.rounds}"):
                    for case, figure in measure(one).items():
                        row.setdefault(case, Series([])).rounds.append(figure)
                    results[one.name] = row
        return {one.name: results[one.name] for one in field if one.name in results}

    def run_bench(self, contestant: Contestant, cases: list[Case], *options: str) -> dict[Case, Json]:
        """One job of ibring-bench. All of the cases that have a window must have the same test and size."""
        requests = dict.fromkeys(f"{case.test}:{case.size}" for case in cases)
        windows = ",".join(str(case.window) for case in cases if case.window)
        command = [self.bed.program("ibring-bench"), *requests, "--format=json", f"--time={self.seconds}", *options]
        command += [f"--window={windows}"] if windows else []
        report = json_in(self.bed.run_pair(contestant.launcher, command, command))
        if report["format_version"] != BENCH_FORMAT:
            raise Failure(f"ibring-bench writes format {report['format_version']}, not {BENCH_FORMAT}")
        if (report["transport"] == "ibring") != (contestant.kind == "ibring"):
            raise Failure(f"the wrong transport carried the messages ({' '.join(report['components'])})")
        rows = {Case(row["test"], row["size"], row["window"] if windows else None): row for row in report["results"]}
        return {case: rows[case] for case in cases}

    def time(self, what: str, cases: list[Case]) -> Results:
        def measure(contestant: Contestant) -> Timings:
            if contestant.kind == "raw":
                return perftest.measure(self.bed, contestant, cases, self.seconds)
            return {case: row["median_us"] for case, row in self.run_bench(contestant, cases).items()}

        field = self.present("ibring", "peer")
        if any(case.test in perftest.PROGRAMS for case in cases):
            field += self.present("raw")
        return self.interleave(what, field, measure)
