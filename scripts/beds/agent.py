"""Runs inside a guest: starts the jobs that arrive, and sends back their output and status."""

import io
import os
import select
import socket
import threading

from . import frames

# Each job has a control group, since mpirun's ranks leave its process group and can outlive it.
_LAUNCH = 'echo $$ >"$1/cgroup.procs" && cd "$2" && shift 2 && exec "$@"'


class Job:
    def __init__(self, request: bytes) -> None:
        directory, variables, command = frames.unpack_request(request)
        with open("/run/bed/environment", encoding="utf-8") as file:
            variables = file.read().splitlines() + variables
        self._group = f"/sys/fs/cgroup/job{id(self)}"
        os.makedirs(self._group, exist_ok=True)
        out, err = os.pipe(), os.pipe()
        self._streams = {out[0]: frames.STDOUT, err[0]: frames.STDERR}
        for end in out[1], err[1]:
            os.fchmod(end, 0o666)  # lets a job that drops root open /dev/stderr
        self._pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _LAUNCH, "guest", self._group, directory, *command],
            {name: value for name, _, value in (word.partition("=") for word in variables)},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, out[1], 1),
                (os.POSIX_SPAWN_DUP2, err[1], 2),
            ],
            setsid=True,
            setsigdef=(13, 25),  # SIGPIPE and SIGXFSZ, which Python ignores
        )
        os.close(out[1])
        os.close(err[1])

    def kill(self) -> None:
        """Ends the command; relay() then ends whatever it started."""
        try:
            os.kill(self._pid, 9)
        except ProcessLookupError:
            pass

    def relay(self, channel: "Channel", number: int) -> int:
        """Forwards output until the command and all that it started are gone."""
        ended = os.pidfd_open(self._pid)
        waiting = [ended, *self._streams]
        while waiting:
            for ready in select.select(waiting, [], [])[0]:
                if ready == ended:
                    with open(f"{self._group}/cgroup.kill", "wb") as file:
                        file.write(b"1")
                elif data := os.read(ready, 65536):
                    channel.send(number, self._streams[ready], data)
                    continue
                waiting.remove(ready)
                os.close(ready)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        try:
            os.rmdir(self._group)
        except OSError:
            pass  # a killed process is still on its way out
        return status if status >= 0 else 128 - status


class Channel:
    """Serves the jobs of one connection, and ends them when it closes."""

    def __init__(self, descriptor: int) -> None:
        self._reader = io.BufferedReader(io.FileIO(descriptor, "r"))
        self._write_lock = threading.Lock()
        self._jobs: dict[int, Job] = {}

    def send(self, number: int, kind: int, payload: bytes = b"") -> None:
        data = frames.pack(number, kind, payload)
        with self._write_lock:
            try:
                while data:
                    data = data[os.write(self._reader.fileno(), data) :]
            except ConnectionError:
                pass  # serve() sees the same end, and kills the job

    def serve(self) -> None:
        while frame := frames.read(self._reader):
            number, kind, payload = frame
            if kind == frames.RUN:
                self._jobs[number] = Job(payload)
                threading.Thread(target=self._finish, args=(number,), daemon=True).start()
            elif job := self._jobs.get(number):
                job.kill()
        for job in list(self._jobs.values()):
            job.kill()

    def _finish(self, number: int) -> None:
        status = self._jobs[number].relay(self, number)
        del self._jobs[number]
        self.send(number, frames.EXIT, bytes([status]))


def serve_other_guest(listener: socket.socket) -> None:
    while True:
        channel = Channel(listener.accept()[0].detach())
        threading.Thread(target=channel.serve, daemon=True).start()


def main() -> None:
    address = socket.gethostbyname(socket.gethostname())
    if not address.startswith("127."):
        listener = socket.create_server((address, frames.AGENT_PORT))
        threading.Thread(target=serve_other_guest, args=(listener,), daemon=True).start()
    (port,) = (name for name in os.listdir("/dev") if name.startswith("vport"))
    host = Channel(os.open(f"/dev/{port}", os.O_RDWR))
    host.send(0, frames.READY)
    host.serve()


if __name__ == "__main__":
    main()
