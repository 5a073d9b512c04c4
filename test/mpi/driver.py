#!/usr/bin/env python3
"""Runs one MPI test case on one bed, then judges its status, its messages and its counters.

ibring_mpi_test() in Harness.cmake documents the options. IBRING_TEST_TIMEOUT and IBRING_TEST_REPEAT
override --timeout and --repeat.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from verdict import THREAD_REPORT, Outcome, faults

CHECKOUT = Path(__file__).resolve().parents[2]
SCRIPTS = CHECKOUT / "scripts"
TIMED_OUT = 124
GUEST_CPUS = 2
NOBODY = 65534


@dataclass
class Bed:
    fabric: str
    settings: list[str]
    script: str = ""  # under scripts/; none when the bed is this machine
    hosts: tuple[str, ...] = ()


BEDS = {
    "model": Bed("verbs", []),
    "ucx": Bed("ucx", ["fabric=ucx"]),
    "rxe": Bed("verbs", ["if_include=rxe0"], "guest"),
    "siw": Bed("verbs", ["if_include=siw0"], "guest"),
    # A busy machine stalls a guest for longer than the default time-out, and rxe can fail on a repeated read.
    "hosts": Bed("verbs", ["ack_timeout=18"], "two-hosts", ("node0", "node1")),
}

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Should UCX choose TCP, it stays on this machine.
    "UCX_NET_DEVICES": "lo",
    # Each rank would load these and read the names of all PCI devices, which takes two seconds under ASan.
    "HWLOC_PLUGINS_BLACKLIST": "hwloc_pci,hwloc_gl,hwloc_opencl",
    # Open MPI leaks, so a leak does not fail the process: verdict.py picks out the plugin's.
    # It reads two frames. Deeper ones are mostly junk, and take a minute to look up.
    "LSAN_OPTIONS": "exitcode=0:malloc_context_size=2",
    # Open MPI and UCX patch munmap and its kin, which the runtime's link-order check objects to.
    # The runtime guesses the size of a loaded library's thread-local block from its address, and the leak check
    # crashes on a wrong guess. It finds those blocks without that.
    "ASAN_OPTIONS": "verify_asan_link_order=0:abort_on_error=1:intercept_tls_get_addr=0",
    # TSan cannot follow Open MPI's own atomics, so here too verdict.py picks out the reports that are ours.
    "TSAN_OPTIONS": f"exitcode=0:suppressions='{CHECKOUT}/test/model/tsan.supp'",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bed", choices=BEDS, required=True)
    add("--state", help="the running guests' directory")
    add("--launcher", required=True)
    add("--model", help="the modelled adapter's launcher")
    add("--hosts", type=int, default=0)
    add("--ranks", type=int, default=2)
    add("--reports", type=int)
    add("--repeat", type=int, default=1)
    add("--timeout", type=float, default=120)
    add("--memlock", type=int)
    for name in "before", "after":
        add(f"--{name}")
    for name in "set", "last-rank-set", "mca", "mpirun", "expect", "ports":
        add(f"--{name}", action="append", default=[])
    for name in "says", "says-once", "may-say", "never-says":
        add(f"--{name}", action="append", default=[])
    for name in "fails", "may-fail", "any-status", "no-mpirun":
        add(f"--{name}", action="store_true")
    add("command", nargs="+")
    options = parser.parse_args()
    options.timeout = float(os.environ.get("IBRING_TEST_TIMEOUT", options.timeout))
    if options.reports is None:
        options.reports = 0 if options.no_mpirun else options.ranks
    return options


def mca_parameters(options: argparse.Namespace, bed: Bed) -> dict[str, str]:
    """Later words win, and an empty value drops the parameter."""
    words = ["pml=ob1", "btl=self,vader,ibring" if bed.hosts else "btl=self,ibring"]
    # Open MPI's other network components would only slow each start.
    words += ["mtl=^ofi,psm,psm2", "osc=rdma"]
    words.append("opal_signal=4,6,7,8,11")  # A backtrace for SIGILL too.
    # Jobs on this machine run side by side.
    if not bed.script or max(options.ranks, options.reports) > GUEST_CPUS:
        words.append("mpi_yield_when_idle=1")
    words += [f"btl_ibring_{word}" for word in ["stats=1", *bed.settings, *options.set]]
    pairs = dict(word.split("=", 1) for word in words + options.mca)
    return {name: value for name, value in pairs.items() if value}


def job_command(options: argparse.Namespace, bed: Bed) -> list[str]:
    program: list[str] = options.command
    if options.no_mpirun:
        return program
    command = [options.launcher, "--oversubscribe", "--bind-to", "none", *options.mpirun]
    for name, value in mca_parameters(options, bed).items():
        command += ["--mca", name, value]
    if bed.hosts:
        share, extra = divmod(options.ranks, len(bed.hosts))
        slots = [f"{host}:{share + (index < extra)}" for index, host in enumerate(bed.hosts)]
        command += ["-H", ",".join(slots)]
    if options.last_rank_set:
        variables = [f"OMPI_MCA_btl_ibring_{word}" for word in options.last_rank_set]
        command += ["-n", str(options.ranks - 1), *program, ":", "-n", "1", "env", *variables]
    else:
        command += ["-n", str(options.ranks)]
    command += program
    if options.memlock is not None and bed.script:
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        limit = ["prlimit", f"--memlock={options.memlock * 1024}"]
        command = [*limit, *user, "env", "HOME=/dev/shm", *command]
    return command


def on_model(options: argparse.Namespace) -> list[str]:
    command = [options.model, *(f"--port={statement}" for statement in options.ports)]
    if any(condition.startswith("model ") for condition in options.expect):
        command.append("--port=stats")
    return command + ([] if options.memlock is None else [f"--memlock={options.memlock}"])


def in_guest(options: argparse.Namespace, bed: Bed, host: str = "") -> list[str]:
    command = [str(SCRIPTS / bed.script), "exec", options.state, "--timeout", str(options.timeout)]
    return [*command, *(["--host", host] if host else []), "--"]


def on_every_host(options: argparse.Namespace, bed: Bed, script: str | None) -> None:
    for host in (bed.hosts or ("",)) if script and bed.script else ():
        subprocess.run([*in_guest(options, bed, host), "sh", "-ec", str(script)], check=True)


def run_job(options: argparse.Namespace, bed: Bed, scratch: str) -> Outcome:
    command = job_command(options, bed)
    if options.bed == "model":
        command = on_model(options) + command
    print("+", shlex.join(command), flush=True)
    # A user's mpiruns share one folder under TMPDIR. Each removes it when it is empty, so another can fail to start.
    environment = {**ENVIRONMENT, **os.environ, "TMPDIR": scratch}
    if bed.script:
        command = in_guest(options, bed) + command
        environment["IBRING_TEST_GUEST"] = "1"  # lets a scenario take links down
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as job:
        try:
            out, err = job.communicate(timeout=None if bed.script else options.timeout)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # mpirun then ends its ranks
            try:
                out, err = job.communicate(timeout=15)
            except subprocess.TimeoutExpired:
                job.kill()
                out, err = job.communicate()
            return Outcome(None, out, err)
    return Outcome(None if job.returncode == TIMED_OUT else job.returncode, out, err)


def shortened(text: str) -> str:
    """Without the counters that stayed at zero, and without Open MPI's own leaks and races."""
    text = re.sub(r"(?m)^(Direct|Indirect) leak of .*\n(.+\n)*\n?", "", text)
    text = THREAD_REPORT.sub("", text)
    return re.sub(r"(?<=\S) (?!rank=)\w+=0\b", "", text)


def main() -> int:
    options = parse_options()
    bed = BEDS[options.bed]
    if options.bed == "ucx" and options.memlock:
        sys.exit("driver: MEMLOCK needs the model or a guest")
    if options.bed == "model":
        bed = replace(bed, hosts=tuple(f"node{index}" for index in range(options.hosts)))
    repeat = int(os.environ.get("IBRING_TEST_REPEAT", options.repeat))
    try:
        on_every_host(options, bed, options.before)
        for run in range(1, repeat + 1):
            with tempfile.TemporaryDirectory(prefix="ibring-job-", ignore_cleanup_errors=True) as scratch:
                outcome = run_job(options, bed, scratch)
            print(outcome.out + shortened(outcome.err), end="", flush=True)
            if found := list(faults(outcome, options, bed.fabric)):
                print(*(f"FAULT in run {run} of {repeat}: {fault}" for fault in found), sep="\n")
                return 1
    finally:
        on_every_host(options, bed, options.after)
    return 0


if __name__ == "__main__":
    sys.exit(main())
