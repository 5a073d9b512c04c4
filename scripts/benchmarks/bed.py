"""Where the jobs run: the modelled adapter, the Soft-RoCE guest, this machine, or two hosts of a cluster."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

GUEST = Path(__file__).resolve().parents[1] / "guest"
TIMED_OUT = 124
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

Json = dict[str, Any]


class Failure(Exception):
    """A command failed, or its output is not what it should be."""


def failure_of(status: int, output: str) -> Failure:
    lines = [line for line in output.splitlines() if line.strip("- ")]
    return Failure("\n    ".join(["timed out" if status == TIMED_OUT else f"status {status}", *lines[:12]]))


def run_here(command: list[str]) -> str:
    try:
        job = subprocess.run(
            command,
            env={**os.environ, **ENVIRONMENT},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if job.returncode != 0:
        raise failure_of(job.returncode, job.stderr or job.stdout)
    return job.stdout


def json_in(output: str) -> Json:
    """The document in a job's output, where a library may have printed warnings too."""
    try:
        start = 0 if output.startswith("{") else output.index("\n{") + 1
        document: Json = json.JSONDecoder().raw_decode(output, start)[0]
    except ValueError as error:
        raise Failure(f"expected JSON, but got: {output[:200]!r}") from error
    return document


@dataclass(frozen=True)
class Port:
    """The port that one rank uses, as ibring-info describes it."""

    name: str
    driver: str
    link_layer: str
    gid_index: int | None


@dataclass
class Bed:
    name: str  # model, guest, native or cluster
    build: Path
    timeout: int
    mpirun_options: list[str]
    hosts: list[str] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)  # runs a command on the model
    guest_state: Path | None = None
    ports: list[Port] = field(default_factory=list)  # of rank 0 and rank 1; none when native
    parameters: dict[str, str] = field(default_factory=dict)  # ibring's, after the device table

    def program(self, name: str) -> str:
        return str(self.build / "bin" / name)

    @property
    def software(self) -> bool:
        return bool(self.ports) and self.ports[0].driver in ("rxe", "siw")

    def iterations(self, size: int, seconds: float, window: int = 1) -> int:
        """For programs that take a count: about how many windows of messages fit in the time."""
        message_seconds = 30e-6 + size / 100e6 if self.software else 1e-6 + size / 5e9
        return max(5, round(seconds / message_seconds / window))

    def run(self, command: list[str]) -> str:
        if self.guest_state:
            return run_here([str(GUEST), "exec", str(self.guest_state), f"--timeout={self.timeout}", "--", *command])
        return run_here(["timeout", "--kill-after=10", str(self.timeout), *self.wrapper, *command])

    def placed(self, launcher: list[str]) -> list[str]:
        return [*launcher, *self.mpirun_options, *(["-H", ",".join(self.hosts)] if self.hosts else [])]

    def apart(self, launcher: list[str], program: list[str]) -> tuple[list[str], list[str]]:
        """The same job on two apparent hosts of the model. Each would bind its rank to the first CPU."""
        if self.name != "model":
            return launcher, program
        cpus = sorted(os.sched_getaffinity(0))
        bind = f'cpu={cpus[0]}; [ "$OMPI_COMM_WORLD_RANK" = 0 ] || cpu={cpus[:2][-1]}; exec taskset -c $cpu "$@"'
        unbound = [] if "--bind-to" in launcher else ["--bind-to", "none"]
        hosts = ["-H", "node0,node1", "--mca", "if_base_do_not_resolve", "1"]
        return [*launcher, *unbound, *hosts], ["sh", "-c", bind, "sh", *program]

    def run_pair(self, launcher: list[str], first: list[str], second: list[str]) -> str:
        """Runs a job of two ranks, each with its own command."""
        if first == second:
            return self.run([*self.placed(launcher), "-n", "2", *first])
        return self.run([*self.placed(launcher), "-n", "1", *first, ":", "-n", "1", *second])

    def survey(self, device: str | None) -> None:
        """Fills `ports` and `parameters`."""
        selection = [f"OMPI_MCA_btl_ibring_if_include={device}"] if device else []
        # Status 1 and 2 come with a report, which says why.
        info = ["env", *selection, "sh", "-c", '"$0" --json --no-mpi || [ $? -le 2 ]', self.program("ibring-info")]
        launchers = [["mpirun", *self.mpirun_options, "-H", host, "-n", "1"] for host in self.hosts]
        reports = [json_in(self.run([*launcher, *info])) for launcher in launchers or [[]]]
        if self.name == "native":
            self.parameters = reports[0]["ucx_tuning"]["parameters"]
            return
        for report in reports[0], reports[-1]:
            if not report["usable"]:
                problem = (report["errors"] or [report["problem"]])[0]
                raise Failure(f"{report['host']}: {problem['cause']}. Remedy: {problem['remedy']}.")
            adapter, port = next(
                (adapter, port)
                for adapter in report["devices"]
                for port in adapter["ports"]
                if port["name"] == report["rails"][0]
            )
            gid_index = port["gid"]["index"] if port["gid"] else None
            self.ports.append(Port(port["name"], adapter["driver"], port["link_layer"].lower(), gid_index))
            self.parameters = self.parameters or adapter["tuning"]["parameters"]


@contextmanager
def guest(running: Path | None) -> Iterator[Path]:
    """A guest's state directory: the one given, or that of a guest which lives as long as the context."""
    if running:
        run_here([str(GUEST), "exec", str(running), "--fresh", "--", "true"])
        yield running
        return
    with tempfile.TemporaryDirectory(prefix="ibring-bench-") as directory:
        state = Path(directory) / "guest"
        run_here([str(GUEST), "start", str(state)])
        try:
            yield state
        finally:
            run_here([str(GUEST), "stop", str(state)])
