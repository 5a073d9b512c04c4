"""Counts the instructions in one 8-byte MPI_Send, and in one MPI_Wait whose message has already landed."""

import re
import shutil
import statistics
from collections import Counter
from pathlib import Path

from .bed import Failure, Json
from .contest import Contest, turn
from .report import Section, table

CALLS = "MPI_Send", "MPI_Wait"
OWN_OBJECT = "ibring-bench"

UNDER_CALLGRIND = """set -e
dump=$(mktemp)
trap 'rm -f "$dump"' EXIT
# The pause before each wait would also hand the engine to the progress thread, and count the way back.
export OMPI_MCA_btl_ibring_progress_thread=${OMPI_MCA_btl_ibring_progress_thread:-0}
valgrind -q --vgdb=no --tool=callgrind --instr-atstart=no --collect-atstart=no --combine-dumps=yes \
    --callgrind-out-file="$dump" "$@"
cat "$dump"
[ -z "$LD_PRELOAD" ] || echo "preloaded: $(basename "${LD_PRELOAD%%:*}")"
"""

# Open MPI polls its event library by the clock, so the pause before each wait would add a poll to every one.
# An application that is busy with messages pays for that only once in thousands.
NO_EVENT_POLL = ["env", "OMPI_MCA_mpi_event_tick_rate=1000000000"]

Profile = Counter[str]  # instructions by function, callees not included


def profiles(dump: str, model: str = "") -> dict[str, list[Profile]]:
    """Reads callgrind's output: a profile for each counted call, without the library `model` and its callees."""
    found: dict[str, list[Profile]] = {call: [] for call in CALLS}
    profile: Profile = Counter()
    names: dict[tuple[str, str], str] = {}
    current = {"ob": "", "fn": ""}
    called: dict[str, str] = {}
    after_call = False
    for line in dump.splitlines():
        if line.startswith("desc: Trigger:"):
            profile = Counter()
            found.get(line.split()[-1], []).append(profile)
        elif named := re.match(r"(c?)(ob|fn)=\((\d+)\) ?(.*)", line):
            callee, kind, number, name = named.groups()
            names[kind, number] = name or names[kind, number]
            (called if callee else current)[kind] = names[kind, number]
        elif cost := re.match(r"[-+*\d]\S* (\d+)", line):
            library = Path(current["ob"]).name
            if after_call:
                target = Path(called.get("ob", library)).name
                if library == model and target != model:
                    profile[f"{target}: {called['fn']}"] -= int(cost[1])
                called = {}
            elif library not in (OWN_OBJECT, model):
                profile[f"{library}: {current['fn']}"] += int(cost[1])
        after_call = line.startswith("calls=")
    return found


def summary(calls: list[Profile]) -> Json:
    """The median call stands for all: a few also poll for completions, or wait for a late reply."""
    if not calls:
        raise Failure("callgrind counted no call")
    ordered = sorted(calls, key=Counter.total)
    median = ordered[len(ordered) // 2]
    totals = [profile.total() for profile in calls]
    return {
        "median": median.total(),
        "mean": statistics.mean(totals),
        "each": totals,
        "profile": {function: cost for function, cost in median.most_common() if cost},
    }


def count(contest: Contest, directory: Path, most: int | None) -> Section:
    if not shutil.which("valgrind"):
        if most:
            raise Failure("--most-instructions needs Valgrind")
        return Section("Instructions were not counted: Valgrind is missing.\n\n", {})
    bench = [contest.bed.program("ibring-bench"), "--instructions"]
    counted = [*NO_EVENT_POLL, "sh", "-c", UNDER_CALLGRIND, "sh", *bench]
    data: Json = {}
    for one in contest.present("ibring", "peer"):
        if one.name == "openib" and contest.bed.name == "model":
            continue  # It hangs under Valgrind there.
        with turn(one, "instructions"):
            dump = contest.bed.run_pair(one.launcher, counted, bench)
            (directory / ("callgrind." + re.sub(r"[^\w=]+", "-", one.name))).write_text(dump, encoding="utf-8")
            model = dump.rpartition("\npreloaded: ")[2].split()[0] if contest.bed.name == "model" else ""
            data[one.name] = {call: summary(calls) for call, calls in profiles(dump, model).items()}
            both = sum(found["median"] for found in data[one.name].values())
            if most and one.kind == "ibring" and both > most:
                raise Failure(f"the two calls take {both} instructions, more than {most}")

    listing = ""
    for name, calls in data.items():
        for call, found in calls.items():
            listing += f"{name}, {call}: {found['median']} instructions\n"
            listing += "".join(f"{cost:7} {function}\n" for function, cost in found["profile"].items()) + "\n"
    (directory / "instructions.txt").write_text(listing, encoding="utf-8")

    rows = [[call, *(f"{calls[call]['median']:,}" for calls in data.values())] for call in CALLS]
    for label, key in ("both", "median"), ("both, mean", "mean"):
        rows.append([label, *(f"{sum(calls[call][key] for call in CALLS):,.0f}" for calls in data.values())])
    return Section(table("Instructions for 8 B: the median call", ["", *data], rows), data)
