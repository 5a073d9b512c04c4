"""Raw verbs: the nearest thing that perftest has to each of ibring-bench's tests."""

import shlex

from .bed import Bed, Failure, Port
from .cases import Case, Timings
from .contestants import Contestant

PROGRAMS = {"latency": "ib_write_lat", "reused": "ib_read_lat", "bandwidth": "ib_write_bw", "rate": "ib_write_bw"}
FIRST_PORT = 18515
INLINE_SIZE = 64

# The client has no way to wait for its server but to try again.
CLIENT = """connect() {
    for _ in $(seq 100); do
        output=$("$@" 2>&1) && { echo "$output"; return; }
        case $output in *"Couldn't connect"*) sleep 0.1 ;; *) break ;; esac
    done
    echo "$output" >&2
    return 1
}"""


def command(bed: Bed, port: Port, case: Case, seconds: float, number: int) -> list[str]:
    device, _, port_number = port.name.partition(":")
    program = PROGRAMS[case.test]
    words = [program, "-F", "-d", device, "-i", port_number, "-p", str(FIRST_PORT + number)]
    words += ["-s", str(case.size), "-n", str(bed.iterations(case.size, seconds))]
    if program == "ib_write_bw":
        words += ["-t", "64", *(["-I", str(INLINE_SIZE), "-Q", "32"] if case.size <= INLINE_SIZE else [])]
    if port.link_layer == "iwarp":
        return [*words, "-R"]
    return [*words, "-x", str(port.gid_index)] if port.link_layer == "roce" else words


def microseconds(output: str) -> list[float]:
    """For each report: the median latency, or the inverse of the message rate."""
    found = []
    lines = output.splitlines()
    for number, line in enumerate(lines):
        if line.lstrip().startswith("#bytes"):
            # A warning about the clock may come between the heading and the figures.
            fields: list[str] = next((row.split() for row in lines[number:] if row.strip()[:1].isdigit()), [])
            if len(fields) >= 5:
                found.append(1 / float(fields[4]) if "MsgRate" in line else float(fields[4]))
    return found


def measure(bed: Bed, contestant: Contestant, cases: list[Case], seconds: float) -> Timings:
    cases = [case for case in cases if case.test in PROGRAMS]
    server, client = ["set -e"], ["set -e", CLIENT]
    for number, case in enumerate(cases):
        address = bed.hosts[0] if bed.hosts else "127.0.0.1"
        server.append(shlex.join(command(bed, bed.ports[0], case, seconds, number)) + " >/dev/null")
        client.append(shlex.join(["connect", *command(bed, bed.ports[1], case, seconds, number), address]))
    output = bed.run_pair(contestant.launcher, ["sh", "-c", "\n".join(server)], ["sh", "-c", "\n".join(client)])
    figures = microseconds(output)
    if len(figures) != len(cases):
        raise Failure(f"perftest printed {len(figures)} of {len(cases)} results")
    return dict(zip(cases, figures))
