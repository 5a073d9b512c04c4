"""The protocol between a client, the supervisor and a guest's agent.

A job is one command. The client sends RUN, and gets STDOUT and STDERR frames and then one EXIT.
Guests import this too, where every import is slow: keep it to built-in modules.
"""

import io
import os
import struct

READY, RUN, KILL, STDOUT, STDERR, EXIT, STOP = range(7)

# Where each guest of a pair accepts jobs from the other, on the management link.
AGENT_PORT = 514

_HEADER = struct.Struct("!IBI")

Frame = tuple[int, int, bytes]


def pack(job: int, kind: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(job, kind, len(payload)) + payload


def read(stream: io.BufferedIOBase) -> Frame | None:
    """Returns (job, kind, payload), or None once the other end has gone."""
    try:
        header = stream.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return None
        job, kind, length = _HEADER.unpack(header)
        payload = stream.read(length)
    except ConnectionError:
        return None
    return (job, kind, payload) if len(payload) == length else None


def pack_request(directory: str, variables: list[str], command: list[str]) -> bytes:
    """The payload of RUN. `variables` holds NAME=VALUE words."""
    return b"\0".join(map(os.fsencode, [directory, str(len(variables)), *variables, *command]))


def unpack_request(payload: bytes) -> tuple[str, list[str], list[str]]:
    directory, count, *words = map(os.fsdecode, payload.split(b"\0"))
    return directory, words[: int(count)], words[int(count) :]
