"""Raw verbs: the nearest thing that perftest has to each of ibring-bench's tests."""

import shlex

from .bed import Bed, Failure, Port
from .cases import Case

PROGRAMS = {"latency": "ib_write_lat", "reused": "ib_read_lat", "bandwidth": "ib_write_bw", "rate": "ib_write_bw"}
LAST_LINE = "turn over"
INLINE_SIZE = 64
# perftest drops its two slowest samples before it takes their median, which flatters a short run.
LEAST_ITERATIONS = 25

# The client has no way to wait for its server but to try again.
CLIENT = """connect() {
    for _ in $(seq 100); do
        output=$("$@" 2>&1) && { echo "$output"; return; }
        case $output in *"Couldn't connect"*) sleep 0.05 ;; *) break ;; esac
    done
    echo "$output" >&2
    return 1
}"""


def command(bed: Bed, port: Port, case: Case, seconds: float) -> list[str]:
    device, _, port_number = port.name.partition(":")
    program = PROGRAMS[case.test]
    words = [program, "-F", "-d", device, "-i", port_number]
    words += ["-s", str(case.size), "-n", str(max(bed.iterations(case.size, seconds), LEAST_ITERATIONS))]
    if program == "ib_write_bw":
        words += ["-t", "64", *(["-I", str(INLINE_SIZE), "-Q", "32"] if case.size <= INLINE_SIZE else [])]
    if port.link_layer == "iwarp":
        return [*words, "-R"]
    return [*words, "-x", str(port.gid_index)] if port.link_layer == "roce" else words


def program(bed: Bed, cases: list[Case], seconds: float) -> list[str]:
    """What both ranks run. Rank 0 is the server."""
    address = bed.hosts[0] if bed.hosts else "127.0.0.1"
    lines = ["set -e", CLIENT, "while read -r request; do case $OMPI_COMM_WORLD_RANK:$request in"]
    for case in cases:
        if case.test in PROGRAMS:
            server, client = (shlex.join(command(bed, port, case, seconds)) for port in bed.ports)
            lines.append(f"'0:{case.request}') {server} >/dev/null </dev/null ;;")
            lines.append(f"'1:{case.request}') connect {client} {shlex.quote(address)} </dev/null ;;")
    lines += ["esac", f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] || echo {LAST_LINE}', "done"]
    return ["sh", "-c", "\n".join(lines)]


def microseconds(output: str) -> float:
    """A report's median latency, or the inverse of its message rate."""
    heading, _, rest = output.partition("#bytes")[2].partition("\n")
    # A warning about the clock may come between the heading and the figures.
    fields: list[str] = next((row.split() for row in rest.splitlines() if row.strip()[:1].isdigit()), [])
    if len(fields) < 5:
        raise Failure(f"perftest printed no result: {output[-200:]!r}")
    return 1 / float(fields[4]) if "MsgRate" in heading else float(fields[4])
