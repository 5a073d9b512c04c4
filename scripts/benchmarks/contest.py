"""Runs the contestants in interleaved rounds, and sums the rounds up."""

import csv
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import perftest
from .bed import Bed, Failure, Json, failure_of, json_in
from .cases import Case, Timings
from .conductor import GREETING
from .contestants import Contestant, Kind
from .series import Results, Series

BENCH_FORMAT = 1
CONDUCTOR = Path(__file__).resolve().with_name("conductor.py")
TURN_SECONDS = 0.02
LEAST_TURNS = 3
CSV_ROW = r"\d+,(ibring|other),"


@contextmanager
def turn(contestant: Contestant, what: str) -> Iterator[None]:
    """Shows progress, and notes a failure so that the others can go on."""
    print(f"bench: {what}: {contestant.name}", file=sys.stderr, flush=True)
    try:
        yield
    except Failure as failure:
        contestant.failures.append(f"{what}: {failure}")
        print(f"bench: {contestant.name} FAILED: {failure}", file=sys.stderr, flush=True)


@contextmanager
def row_of(results: Results, contestant: Contestant, what: str) -> Iterator[dict[Case, Series]]:
    """A contestant that fails leaves the results."""
    row = results.pop(contestant.name)
    with turn(contestant, what):
        yield row
        results[contestant.name] = row


def check_row(contestant: Contestant, row: Json) -> None:
    if int(row["format_version"]) != BENCH_FORMAT:
        raise Failure(f"ibring-bench writes format {row['format_version']}, not {BENCH_FORMAT}")
    if (row["transport"] == "ibring") != (contestant.kind == "ibring"):
        raise Failure(f"the wrong transport ({row['transport']}) carried the messages")


def competes(contestant: Contestant, case: Case) -> bool:
    return contestant.kind != "raw" or case.test in perftest.PROGRAMS


def figures(contestant: Contestant, outputs: dict[str, list[str]], case: Case) -> list[float]:
    """Microseconds, from each of its turns."""
    if contestant.kind == "raw":
        return [perftest.microseconds(output) for output in outputs[case.request]]
    heading = next(line for line in outputs[GREETING][0].splitlines() if line.startswith("format_version,"))
    rows = list(csv.DictReader([heading, *(output.splitlines()[-1] for output in outputs[case.request])]))
    check_row(contestant, rows[0])
    return [float(row["median_us"]) for row in rows]


@dataclass
class Contest:
    bed: Bed
    contestants: list[Contestant]
    rounds: int
    seconds: float
    least_turns: int | None = None
    turn_seconds: float = TURN_SECONDS

    def present(self, *kinds: Kind) -> list[Contestant]:
        return [one for one in self.contestants if one.kind in kinds and not one.missing]

    def interleave(self, what: str, field: list[Contestant], measure: Callable[[Contestant], Timings]) -> Results:
        """For programs that run to their end. Each round starts with another contestant."""
        results: Results = {one.name: {} for one in field}
        for number in range(self.rounds if field else 0):
            first = number % len(field)
            for one in field[first:] + field[:first]:
                if one.name in results:
                    with row_of(results, one, self._title(what, number)) as row:
                        for case, figure in measure(one).items():
                            row.setdefault(case, Series([])).rounds.append([figure])
        return {one.name: results[one.name] for one in field if one.name in results}

    def time(self, what: str, cases: list[Case], together: bool = False, apart: bool = False) -> Results:
        """In each round the contestants start anew, and take short turns: case by case, or at all `together`.

        With `apart`, Open MPI must take the two ranks to be on different hosts.
        """
        field = self.present("ibring", "peer")
        field += [one for one in self.present("raw") if any(competes(one, case) for case in cases)]
        results: Results = {one.name: {} for one in field}
        for number in range(self.rounds):
            if left := [one for one in field if one.name in results]:
                self._take_turns(results, left, self._title(what, number), cases, together, apart)
        return {one.name: results[one.name] for one in field if one.name in results}

    def count(self, contestant: Contestant, cases: list[Case]) -> dict[Case, Json]:
        """ibring's counters for each case."""
        requests = [case.request for case in cases]
        command = [self.bed.program("ibring-bench"), *requests, "--format=json", f"--time={self.seconds}", "--counters"]
        report = json_in(self.bed.run_pair(contestant.launcher, command, command))
        check_row(contestant, report)
        rows = {Case(row["test"], row["size"]): row for row in report["results"]}
        return {case: rows[case] for case in cases}

    def _title(self, what: str, number: int) -> str:
        return f"{what}, round {number + 1} of {self.rounds}"

    def _entry(self, one: Contestant, cases: list[Case], apart: bool) -> Json:
        """The arguments of conductor.Job. A turn of perftest takes a second, mostly to start."""
        seconds = min(self.seconds, self.turn_seconds)
        if one.kind == "raw":
            program, last_line, least = perftest.program(self.bed, cases, seconds), perftest.LAST_LINE, 1
        else:
            program = [self.bed.program("ibring-bench"), "--turns", "--format=csv", f"--time={seconds}"]
            last_line, least = CSV_ROW, LEAST_TURNS
        launcher, least = self.bed.placed(one.launcher), self.least_turns or least
        if apart:
            launcher, program = self.bed.apart(launcher, program)
        return {"launcher": launcher, "program": program, "last_line": last_line, "least_turns": least}

    def _take_turns(
        self, results: Results, field: list[Contestant], what: str, cases: list[Case], together: bool, apart: bool
    ) -> None:
        heats = [[[one.name, case.request] for one in field if competes(one, case)] for case in cases]
        plan = {
            "entries": {one.name: self._entry(one, cases, apart) for one in field},
            "heats": [[pair for heat in heats for pair in heat]] if together else heats,
            "remote": bool(self.bed.hosts),
            "seconds": self.seconds,
        }
        outcomes = json_in(self.bed.run(["python3", "-S", str(CONDUCTOR), json.dumps(plan)]))
        for one in field:
            outcome = outcomes[one.name]
            with row_of(results, one, what) as row:
                if "outputs" not in outcome:
                    raise failure_of(outcome["status"], outcome["output"])
                for case in cases:
                    if competes(one, case):
                        row.setdefault(case, Series([])).rounds.append(figures(one, outcome["outputs"], case))
