"""Keeps one job of each contestant alive, and gives them short turns, one at a time.

A machine's speed drifts within seconds, and a job takes as long to start. Turns that follow each other
closely meet the same machine. This runs where mpirun does, so it imports nothing from the package. It takes
its plan as JSON in its argument, and prints JSON.
"""

import contextlib
import json
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from typing import Any

RANKS = 2
LOOPBACK = "127.0.0.1"
GREETING = "latency:0"  # A job that has answered this has started.


class Job:
    """Its ranks sleep until each reads a request. A turn is over when a line of output matches `last_line`."""

    def __init__(self, host: str, launcher: list[str], program: list[str], last_line: str, least_turns: int) -> None:
        # `mpirun --stdin all` would do, but delivers nothing in Open MPI 4.1.
        self._listener = socket.create_server((host if host == LOOPBACK else "", 0))
        connect = f'exec "$@" </dev/tcp/{host}/{self._listener.getsockname()[1]}'
        self._ranks: list[socket.socket] = []
        self._errors = tempfile.TemporaryFile("w+", errors="replace")
        self._process = subprocess.Popen(
            [*launcher, "-n", str(RANKS), "bash", "-c", connect, "bash", *program],
            stdout=subprocess.PIPE, stderr=self._errors, text=True, errors="replace",
        )
        self._last_line = last_line
        self._least_turns = least_turns
        self._outputs: dict[str, list[str]] = {}
        self._spent: dict[str, float] = {}
        self._last_words: str | None = None  # Set if the job ends before it is dismissed.

    def await_ranks(self) -> None:
        with self._listener:
            while len(self._ranks) < RANKS and self._process.poll() is None:
                if select.select([self._listener], [], [], 0.1)[0]:
                    self._ranks.append(self._listener.accept()[0])
                    self._ranks[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def wants_turn(self, request: str, seconds: float) -> bool:
        few = len(self._outputs.get(request, [])) < self._least_turns
        return self._last_words is None and (few or self._spent[request] < seconds)

    def take_turn(self, request: str) -> None:
        assert self._process.stdout
        start, output = time.monotonic(), ""
        for rank in self._ranks:
            with contextlib.suppress(ConnectionError):
                rank.sendall(f"{request}\n".encode())
        for line in self._process.stdout:
            output += line
            if re.match(self._last_line, line):
                self._outputs.setdefault(request, []).append(output)
                self._spent[request] = self._spent.get(request, 0) + time.monotonic() - start
                return
        self._last_words = output

    def dismiss(self) -> None:
        for rank in self._ranks:
            rank.close()

    def outcome(self) -> dict[str, Any]:
        output = self._process.communicate()[0]
        if self._process.returncode == 0 and self._last_words is None:
            return {"outputs": self._outputs}
        self._errors.seek(0)
        return {"status": self._process.returncode, "output": self._errors.read() or self._last_words or output}


def conduct(entries: dict[str, dict[str, Any]], heats: list[list[list[str]]], remote: bool, seconds: float) -> Any:
    """A heat lists the pairs of an entry's name and a request that take turns with each other."""
    jobs: dict[str, Job] = {}
    # One by one: a starting mpirun removes the user's session folder if it is empty, as another has just made it.
    for name, entry in entries.items():
        jobs[name] = Job(socket.gethostname() if remote else LOOPBACK, **entry)
        jobs[name].await_ranks()
    for job in jobs.values():
        job.take_turn(GREETING)
    for heat in heats:
        order = [(jobs[name], request) for name, request in heat]
        while order := [(job, request) for job, request in order[1:] + order[:1] if job.wants_turn(request, seconds)]:
            for job, request in order:
                job.take_turn(request)
    for job in jobs.values():
        job.dismiss()
    return {name: job.outcome() for name, job in jobs.items()}


if __name__ == "__main__":
    print(json.dumps(conduct(**json.loads(sys.argv[1]))))
