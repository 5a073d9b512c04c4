"""Owns a bed's QEMU processes, and passes jobs between clients and the guests' agents."""

import contextlib
import itertools
import os
import queue
import select
import socket
import threading
from pathlib import Path
from typing import Iterator

from . import frames
from .client import BedError
from .machine import Machine, boot, console_of

_BOOT_SECONDS = 300


@contextlib.contextmanager
def socket_path(state: Path) -> Iterator[str]:
    """The control socket's name, short enough for sun_path however deep `state` lies."""
    directory = os.open(state, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/control"
    finally:
        os.close(directory)


class Guest:
    def __init__(self, machine: Machine, kernel: Path, state: Path) -> None:
        self._console = console_of(machine, state)
        self._channel, far_end = socket.socketpair()
        self._reader = self._channel.makefile("rb")
        self._write_lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._replies: dict[int, queue.SimpleQueue[frames.Frame | None]] = {}
        self._process = boot(machine, kernel, state, far_end)

    def last_words(self) -> str:
        lines = self._console.read_text(errors="replace").splitlines()
        # Init's failure is followed by a panic, whose register dump would hide the cause.
        panic = next((n for n, line in enumerate(lines) if "kill init" in line), len(lines))
        return "\n".join(lines[:panic][-40:])

    def wait_until_ready(self) -> None:
        if not select.select([self._channel], [], [], _BOOT_SECONDS)[0] or not frames.read(
            self._reader
        ):
            raise BedError(f"the guest did not boot; its console:\n{self.last_words()}")
        threading.Thread(target=self._sort_replies, daemon=True).start()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def run(self, client: socket.socket, request: bytes) -> None:
        """Relays one job. A client that leaves, for whatever reason, takes its job with it."""
        number = next(self._numbers)
        replies = self._replies[number] = queue.SimpleQueue()

        def kill_when_client_leaves() -> None:
            with contextlib.suppress(OSError):
                client.recv(1)
            replies.put(None)

        with contextlib.suppress(OSError):
            self._send(number, frames.RUN, request)
            threading.Thread(target=kill_when_client_leaves, daemon=True).start()
            while frame := replies.get():
                client.sendall(frames.pack(*frame))
        del self._replies[number]
        with contextlib.suppress(OSError):
            self._send(number, frames.KILL)

    def _send(self, number: int, kind: int, payload: bytes = b"") -> None:
        with self._write_lock:
            self._channel.sendall(frames.pack(number, kind, payload))

    def _sort_replies(self) -> None:
        while frame := frames.read(self._reader):
            if replies := self._replies.get(frame[0]):
                replies.put(frame)
        for replies in list(self._replies.values()):
            replies.put((0, frames.STDERR, f"{self.last_words()}\n".encode()))
            replies.put(None)


class Supervisor:
    """A context manager: the guests run while it is open."""

    def __init__(self, machines: list[Machine], kernel: Path, state: Path) -> None:
        self._state = state
        self._clients: set[socket.socket] = set()
        self._activity: queue.SimpleQueue[socket.socket | None] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            self._guests = []
            for machine in machines:
                self._guests.append(Guest(machine, kernel, state))
                stack.callback(self._guests[-1].stop)
            for guest in self._guests:
                guest.wait_until_ready()
            self._listen()
            stack.callback((state / "control").unlink, missing_ok=True)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self, idle_seconds: float) -> None:
        """Returns when told to stop, or when no client has been seen for `idle_seconds`."""
        while True:
            try:
                self._stopper = self._activity.get(timeout=idle_seconds)
            except queue.Empty:
                if not self._clients:
                    return
                continue
            # Its connection stays open until this process ends, which is what it waits for.
            if self._stopper:
                return

    def _listen(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        (self._state / "control").unlink(missing_ok=True)
        with socket_path(self._state) as path:
            listener.bind(path)
            os.chmod(path, 0o600)  # a job can read whatever this user can
        listener.listen()

        def accept() -> None:
            while True:
                threading.Thread(target=self._serve, args=listener.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._clients.add(client)
        with client.makefile("rb") as stream:
            frame = frames.read(stream)
        if frame and frame[1] == frames.STOP:
            self._activity.put(client)
            return
        if frame and frame[0] < len(self._guests):
            self._guests[frame[0]].run(client, frame[2])
        with contextlib.suppress(OSError), client:
            client.shutdown(socket.SHUT_RDWR)
        self._clients.remove(client)
        self._activity.put(None)
