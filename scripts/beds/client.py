"""Runs one job over a connection to a supervisor or an agent."""

import os
import socket
import sys
import time

from . import frames

TIMED_OUT = 124
BED_FAILED = 125

# The caller's variables that a job inherits. The rest describe the host, not the guest.
_INHERITED = tuple(
    "IBRING_ OMPI_ PMIX_ PRTE_ UCX_ HWLOC_ GTEST_ ASAN_ LSAN_ UBSAN_ TSAN_ PYTHONPATH=".split()
)


class BedError(Exception):
    """The bed failed, as opposed to the command that it was given."""


def inherited_variables() -> list[str]:
    words = (f"{name}={value}" for name, value in os.environ.items())
    return [word for word in words if word.startswith(_INHERITED)]


def run_job(
    connection: socket.socket, guest: int, request: bytes, timeout: float | None = None
) -> int:
    """Returns the job's exit status. Closing the connection ends a job that is still running."""
    deadline = time.monotonic() + timeout if timeout else None
    outputs = {frames.STDOUT: sys.stdout.buffer, frames.STDERR: sys.stderr.buffer}
    with connection, connection.makefile("rb") as stream:
        connection.sendall(frames.pack(guest, frames.RUN, request))
        while True:
            if deadline:
                connection.settimeout(max(deadline - time.monotonic(), 1e-6))
            frame = frames.read(stream)
            if frame is None:
                raise BedError("the guest ended before the command did")
            _, kind, payload = frame
            if kind == frames.EXIT:
                return payload[0]
            outputs[kind].write(payload)
            outputs[kind].flush()
            if deadline and time.monotonic() > deadline:
                raise TimeoutError


def remote_shell(host: str, *words: str) -> int:
    """What ssh would do, from one guest of a pair to the other."""
    user = ["setpriv", f"--reuid={os.getuid()}"] if os.getuid() else []
    request = frames.pack_request(os.getcwd(), [], [*user, "/bin/sh", "-c", " ".join(words)])
    connection = socket.socket()
    connection.connect((host, frames.AGENT_PORT))
    return run_job(connection, 0, request)
