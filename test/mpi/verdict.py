"""What is wrong with a finished job, given what its test case expects."""

import argparse
import operator
import re
from dataclasses import dataclass
from typing import Callable, Iterator

Report = dict[str, str]

RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

# Of every job that uses ibring and reaches MPI_Finalize.
ALWAYS = [
    "sum ring_sends+queue_sends > 0",
    "sum ring_receives+queue_receives > 0",
    "each registrations == deregistrations",
    "each pinned_bytes == 0",
]

MESSAGE = re.compile(r"^ibring: (?:error|warning|note) .*(?:\n  Remedy: .*)?", re.MULTILINE)
WELL_FORMED = re.compile(r"ibring: \w+ on \S+, rank \d+: .+\n  Remedy: .+")
# A rank, and the port of its own that the message is about, if any.
SPEAKER = re.compile(r"^ibring: [^:]*(?:: \w+:\d+(?=: ))?")
THREAD_REPORT = re.compile(r"^WARNING: ThreadSanitizer: .*?^SUMMARY: ThreadSanitizer.*?\n", re.MULTILINE | re.DOTALL)
RUNTIME_LIBRARIES = re.compile(r"\(lib(tsan|c|stdc\+\+|fmt)\.so")
OUR_LIBRARIES = re.compile(r"\((mca_\w+_ibring|ibring_ucx)\.so")


@dataclass
class Outcome:
    status: int | None  # None when the job had to be ended
    out: str
    err: str


def reports_in(text: str, start: str = "btl=ibring rank=") -> list[Report]:
    lines = re.findall(f"{start}.*", text)
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]


def value_of(expression: str, reports: list[Report]) -> int:
    """A sum of numbers and counters; each counter is summed over the reports."""
    return sum(
        int(term) if term.isdigit() else sum(int(report[term]) for report in reports)
        for term in expression.split("+")
    )


def holds(condition: str, reports: list[Report]) -> bool:
    """`condition` is "SCOPE LEFT RELATION RIGHT", or "SCOPE WORD is TEXT"."""
    scope, left, relation, right = condition.split()

    def true_of(group: list[Report]) -> bool:
        if relation == "is":
            return all(report[left] == right for report in group)
        return RELATIONS[relation](value_of(left, group), value_of(right, group))

    if scope == "sum":
        return true_of(reports)
    if scope == "some":
        return any(true_of([report]) for report in reports)
    chosen = [report for report in reports if scope == "each" or scope == f"rank{report['rank']}"]
    return bool(chosen) and all(true_of([report]) for report in chosen)


def counter_faults(outcome: Outcome, case: argparse.Namespace, fabric: str) -> Iterator[str]:
    reports = reports_in(outcome.err)
    if len(reports) != case.reports:
        yield f"{len(reports)} ranks printed their counters, not {case.reports}"
    elif reports:
        conditions = ALWAYS + case.expect
        if not any(" fabric is " in condition for condition in conditions):
            conditions.append(f"each fabric is {fabric}")
        adapters = reports_in(outcome.err, "model host=")
        for condition in conditions:
            if condition.startswith("model "):
                if not (adapters and holds(condition.removeprefix("model "), adapters)):
                    yield f"the modelled adapter's counts contradict '{condition}'"
            elif not holds(condition, reports):
                yield f"the counters contradict '{condition}'"


def scenario_faults(outcome: Outcome, case: argparse.Namespace) -> Iterator[str]:
    for word in [] if case.no_mpirun else case.command[1:]:
        if not word.startswith("-") and f"passed {word} in " not in outcome.out:
            yield f"scenario {word} did not finish"


def message_faults(outcome: Outcome, case: argparse.Namespace) -> Iterator[str]:
    text = outcome.out + outcome.err
    messages = MESSAGE.findall(text)
    for pattern in case.says + case.says_once:
        if not re.search(pattern, text, re.DOTALL) and not (case.may_fail and outcome.status == 0):
            yield f"nothing matches '{pattern}'"
    for pattern in case.never_says:
        if re.search(pattern, text):
            yield f"something matches '{pattern}'"
    expected = case.says + case.says_once + case.may_say
    for pattern in expected:
        matches = [message for message in messages if re.search(pattern, message, re.DOTALL)]
        speakers = {speaker for message in matches for speaker in SPEAKER.findall(message)}
        if len(matches) > (1 if pattern in case.says_once else len(speakers)):
            yield f"'{pattern}' is said too often"
    for message in messages:
        if not WELL_FORMED.fullmatch(message):
            yield f"a message lacks its host, rank, cause or remedy: {message}"
        if not any(re.search(pattern, message, re.DOTALL) for pattern in expected):
            yield f"unexpected message: {message}"


def is_ours(thread_report: str) -> bool:
    """Whether ibring's code made both accesses of a race, or took every lock of a cycle."""
    places = []
    for title, stack in re.findall(r"(?m)^(\S.*|  \S.*)\n((?:    #.*\n)+)", thread_report):
        if not re.search(r"created (by|at)|Location is|As if synchronized", title):
            places.append(next((frame for frame in stack.splitlines() if not RUNTIME_LIBRARIES.search(frame)), ""))
    # Open MPI's inline functions are compiled into the plugin, but work on Open MPI's own objects.
    return bool(places) and all(OUR_LIBRARIES.search(place) and "/opal/" not in place for place in places)


def crash_faults(outcome: Outcome) -> Iterator[str]:
    crash = r"CHECK FAILED|Segmentation fault|Bus error|terminate called|AddressSanitizer: [a-zA-Z]|(ERROR|FATAL): ThreadSan"
    if found := re.search(rf".*({crash}|runtime error:).*", outcome.err):
        yield found[0]
    yield from filter(is_ours, THREAD_REPORT.findall(outcome.err))
    # Open MPI is C, so whatever operator new made is the plugin's or the test's. A frame with no symbol lies in a
    # component that has been unloaded, though the report names whichever library is loaded below it.
    for leak in re.findall(r"Direct leak of .*\n(?:.+\n)+", outcome.err):
        if re.search(r"#0 .*operator new|#1 \S+ in .*(ibring::|btl_ibring|ibring_ucx)", leak):
            yield leak


def faults(outcome: Outcome, case: argparse.Namespace, fabric: str) -> Iterator[str]:
    if outcome.status is None:
        yield f"no end after {case.timeout:g} s"
        return
    yield from crash_faults(outcome)
    yield from message_faults(outcome, case)
    if case.fails or (case.may_fail and outcome.status != 0):
        if outcome.status == 0 and not case.any_status:
            yield "the job succeeded"
        return
    if outcome.status != 0 and not case.any_status:
        yield f"exit status {outcome.status}"
        return
    if not case.any_status and (banner := re.search(r"(?m)^-{70,}\n(.*)", outcome.err)):
        yield f"Open MPI complains: {banner[1]}"
    yield from scenario_faults(outcome, case)
    yield from counter_faults(outcome, case, fabric)
