"""The command line of scripts/bench, and the order of its work."""

import argparse
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

from . import contestants, instructions, measures, osu
from .bed import Bed, Failure, Json, guest, run_here
from .cases import LATENCY_SWEEP, ONE_SIDED, SIX, TIMINGS, Case, parse_size
from .contest import TURN_SECONDS, Contest
from .contestants import Contestant
from .report import Section

FORMAT_VERSION = 1  # of results.json; rises when a field goes away or changes its meaning
CHECKOUT = Path(__file__).resolve().parents[2]
USUAL_MEASURES = ["six", "sweep", "two-way", "counters"]
USUAL_ON_MODEL = ["timings", "one-sided"]
MEASURES = [*USUAL_ON_MODEL, "latency-sweep", *USUAL_MEASURES, "chosen", "instructions", "osu"]


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def sizes(text: str) -> list[int]:
    return sorted({parse_size(word) for word in words(text)})


def cases(text: str) -> list[Case]:
    return [Case(test, parse_size(size)) for test, size in (word.split(":") for word in dict.fromkeys(words(text)))]


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def bed_name(options: argparse.Namespace) -> str:
    if options.soft_roce or options.guest:
        return "guest"
    return "native" if options.native else "cluster" if options.hosts else "model"


def parse_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench", usage="bench [MEASURE...] [OPTION...]", description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", help=argparse.SUPPRESS)
    where = parser.add_mutually_exclusive_group().add_argument
    where("--model", action="store_true", help="on the modelled adapter (the default)")
    where("--wrapper", type=shlex.split, metavar="'COMMAND'", help="on another model, which this runs commands on")
    where("--soft-roce", action="store_true", help="in a guest with Soft-RoCE")
    where("--guest", type=Path, metavar="STATE_DIR", help="use this running guest instead of booting one")
    where("--native", action="store_true", help="on this machine's shared memory")
    where("--hosts", type=words, metavar="A,B", help="on two hosts, which see the build at the same path")
    add("--port", action="append", default=[], metavar="'STATEMENT'", help="describes the model, as for scripts/model")
    add("--only", type=pattern, default="", metavar="REGEX", help="the timings whose names match, like 'halo|64 KiB'")
    add("--device", help="the port to use, like mlx5_0:1 (the first that ibring-info offers)")
    add("--build", type=Path, default=CHECKOUT / "build", metavar="DIR", help="a build tree or a prefix (build)")
    add("--output", type=Path, metavar="DIR", help="for results.json, report.md and the plots (build/bench/BED)")
    add("--contestants", type=words, metavar="A,B", help="of ibring, raw, openib, ucx, vader (all that the bed has)")
    add("--variant", action="append", default=[], metavar="'NAME=VALUE ...'",
        help="adds ibring with these parameters, or from build=DIR, as a contestant; may be repeated")
    add("--rounds", type=int, metavar="N", help="jobs of each contestant (3 in the guest, else 5)")
    add("--time", type=float, metavar="SECONDS", help="for each timing in each round (0.1 on a model, else 0.3)")
    add("--turn-time", type=float, default=TURN_SECONDS, metavar="SECONDS", help="of one turn, up to --time (0.02)")
    add("--turns", type=int, metavar="N", help="the fewest at each timing in each round (3; 1 for raw)")
    add("--cases", type=cases, default="latency:8,reused:4m", metavar="TEST:SIZE,...", help="for chosen (%(default)s)")
    add("--sizes", type=sizes, default="8,64,512,4k,16k,64k,256k,1m,4m", help="for sweep and counters (%(default)s)")
    add("--openib-options", metavar="'...'", help="all of the mpirun options that select btl/openib")
    add("--ucx-options", metavar="'...'", help="all of those that select pml/ucx, in place of the usual")
    add("--mpirun-options", type=shlex.split, default=[], metavar="'...'", help="for every contestant")
    add("--osu", type=Path, metavar="DIR", help="where the OSU programs are")
    add("--most-instructions", type=int, metavar="N", help="fail if ibring's median send and wait take more")
    add("--timeout", type=int, default=600, metavar="SECONDS", help="for each round (600)")
    options = parser.parse_intermixed_args()

    bed = bed_name(options)
    usual = USUAL_ON_MODEL if bed == "model" else USUAL_MEASURES
    options.measures = options.measures or [*usual, *(["osu"] if options.osu else [])]
    known = contestants.NAMES.get(bed, contestants.NAMES["verbs"])
    options.contestants = list(dict.fromkeys(options.contestants or known))
    for kind, given, allowed in ("measure", options.measures, MEASURES), ("contestant", options.contestants, known):
        for name in set(given) - set(allowed):
            parser.error(f"there is no {kind} '{name}' here; choose from {', '.join(allowed)}")
    if options.hosts and len(options.hosts) != 2:
        parser.error("--hosts takes two names; give one twice to loop back through its adapter")
    if "osu" in options.measures and not options.osu:
        parser.error("the measure osu needs --osu DIR")
    if options.rounds is None:
        options.rounds = 3 if bed == "guest" else 5
    if options.time is None:
        options.time = 0.1 if bed == "model" else 0.3
    if options.port and (bed != "model" or options.wrapper):
        parser.error("--port describes this project's model, and no other bed")
    if not any(options.only.search(str(case)) for case in TIMINGS + ONE_SIDED + LATENCY_SWEEP):
        parser.error(f"no timing's name matches '{options.only.pattern}'; they are like '{TIMINGS[3]}'")
    amounts = options.rounds, options.turns, options.time, options.turn_time, options.timeout, *options.sizes
    if any(amount is not None and amount <= 0 for amount in amounts):
        parser.error("--rounds, --turns, --time, --turn-time, --timeout and --sizes must be above zero")
    return options


def line_up(bed: Bed, options: argparse.Namespace) -> list[Contestant]:
    components = set(re.findall(r"(?m)^mca:(\w+:\w+):version", run_here(["ompi_info", "--parsable"])))
    makers: dict[str, Callable[[], Contestant]] = {
        "ibring": lambda: contestants.ibring(bed),
        "raw": contestants.raw,
        "vader": lambda: contestants.vader(components),
        "openib": lambda: contestants.openib(bed, components, options.openib_options),
        "ucx": lambda: contestants.ucx(bed, components, options.ucx_options),
    }
    variants = [contestants.ibring(bed, variant) for variant in dict.fromkeys(options.variant)]
    return [makers[name]() for name in options.contestants] + variants


def describe(bed: Bed) -> str:
    if bed.name == "native":
        return "shared memory on one machine; ibring on its UCX fabric"
    if bed.name == "model":
        return "a modelled InfiniBand adapter, not hardware"
    port = bed.ports[0]
    where = "in an emulated guest" if bed.name == "guest" else "between " + " and ".join(bed.hosts)
    return f"{port.name} ({'a software driver' if bed.software else port.driver}) {where}"


def setting(contest: Contest) -> Json:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return {
        "format_version": FORMAT_VERSION,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "command": sys.argv,
        "bed": contest.bed.name,
        "description": describe(contest.bed),
        "wrapper": contest.bed.wrapper,
        "ports": [asdict(port) for port in contest.bed.ports],
        "mpi": run_here(["ompi_info", "--version"]).splitlines()[0],
        "launching_machine": f"{os.cpu_count()} CPUs" + (f" ({cpu[1]})" if cpu else ""),
        "load_average": round(os.getloadavg()[0], 2),
        "rounds": contest.rounds,
        "seconds_per_timing": contest.seconds,
        "ibring_parameters": contest.bed.parameters,
    }


def compete(contest: Contest, options: argparse.Namespace, osu_programs: dict[str, Path]) -> None:
    output: Path = options.output or CHECKOUT / "build" / "bench" / contest.bed.name
    output.mkdir(parents=True, exist_ok=True)
    document: Json = {**setting(contest), "measures": {}}
    caption = document["description"]

    def only(cases: list[Case], measure: Callable[[list[Case]], Section]) -> Callable[[], Section]:
        matching = [case for case in cases if options.only.search(str(case))]
        return lambda: measure(matching) if matching else Section("", {})

    runners: dict[str, Callable[[], Section]] = {
        "timings": only(TIMINGS, lambda cases: measures.timings(contest, cases, output, caption)),
        "one-sided": only(ONE_SIDED, lambda cases: measures.compare(contest, "one-sided", cases, apart=True)),
        "latency-sweep": only(LATENCY_SWEEP, lambda cases: measures.latency_sweep(contest, cases, output, caption)),
        "six": lambda: measures.compare(contest, "the six", SIX),
        "chosen": lambda: measures.compare(contest, "chosen timings", options.cases),
        "sweep": lambda: measures.sweep(contest, options.sizes, output, caption),
        "two-way": lambda: measures.two_way(contest),
        "counters": lambda: measures.counters(contest, options.sizes),
        "instructions": lambda: instructions.count(contest, output, options.most_instructions),
        "osu": lambda: osu.order(contest, osu_programs),
    }
    with (output / "report.md").open("w", encoding="utf-8") as report:

        def say(text: str) -> None:
            for file in sys.stdout, report:
                print(text, end="", file=file, flush=True)

        say(
            "# {description}\n\n{mpi}; launched from {launching_machine}, load {load_average}.\n"
            "Medians of the turns in {rounds} rounds; in brackets, the range of their middle half over the median."
            "\n\n".format(**document)
        )
        for one in contest.contestants:
            say(f"{one.name} is missing: {one.missing}.\n\n" if one.missing else "")
        for name in options.measures:
            section = runners[name]()
            say(section.text)
            document["measures"][name] = section.data
            document["contestants"] = [asdict(one) for one in contest.contestants]
            (output / "results.json").write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
        for one in contest.contestants:
            say("".join(f"{one.name} FAILED in {failure}\n\n" for failure in one.failures))
    print(f"bench: the results are in {output}", file=sys.stderr)


def run(options: argparse.Namespace) -> int:
    name = bed_name(options)
    bed = Bed(name, options.build.resolve(), options.timeout, options.mpirun_options, options.hosts or [])
    for program in "ibring-run", "ibring-bench", "ibring-info":
        if not os.access(bed.program(program), os.X_OK):
            raise Failure(f"there is no {bed.program(program)}; build it with scripts/run, or give --build")
    if name == "model":
        ports = [f"--port={statement}" for statement in options.port]
        bed.wrapper = options.wrapper or [str(CHECKOUT / "scripts" / "model"), "--build", str(bed.build), *ports]
    osu_programs = osu.find_programs(options.osu) if "osu" in options.measures else {}
    with guest(options.guest) if name == "guest" else nullcontext() as state:
        bed.guest_state = state
        bed.survey(options.device)
        contest = Contest(bed, line_up(bed, options), options.rounds, options.time, options.turns, options.turn_time)
        compete(contest, options, osu_programs)
    return int(any(one.failures for one in contest.contestants))


def main(description: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a guest is stopped.
    try:
        return run(parse_options(description))
    except (Failure, OSError) as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
