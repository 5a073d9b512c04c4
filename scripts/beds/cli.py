"""The run, start, exec and stop commands that scripts/guest and scripts/two-hosts share."""

import argparse
import contextlib
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Callable

from . import client, frames
from .client import BedError
from .machine import CHECKOUT, Files, Machine, find_kernel
from .supervisor import Supervisor, socket_path

Describe = Callable[[argparse.Namespace, Files], list[Machine]]


def _directory(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text).resolve()


def _parser(
    description: str, bed_options: argparse.ArgumentParser, hosts: list[str]
) -> argparse.ArgumentParser:
    add = bed_options.add_argument
    add("--root", type=_directory, default=Path("/"), metavar="DIR", help="the guest's root")
    for name, meaning in (
        ("--bind", "show DIR inside --root, as the checkout and the build directory are"),
        ("--share", "let the guest write to the host's DIR"),
    ):
        add(name, type=_directory, action="append", default=[], metavar="DIR", help=meaning)
    add("--cpus", type=int, default=2, metavar="N", help="CPUs of a guest (2)")
    add("--memory", type=int, default=4096, metavar="MIB", help="memory of a guest (4096)")

    job = argparse.ArgumentParser(add_help=False)
    add = job.add_argument
    add("--timeout", type=float, metavar="SECONDS", help="end the command then, with status 124")
    job.set_defaults(host=hosts[0])
    if len(hosts) > 1:
        add("--host", choices=hosts, help=f"where the command runs ({hosts[0]})")
    state = argparse.ArgumentParser(add_help=False)
    state.add_argument("state", type=Path, metavar="STATE_DIR")

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_action = parser.add_subparsers(dest="action", required=True).add_parser
    add_action("run", parents=[bed_options, job], help="boot, run the command after --, and stop")
    add_action("start", parents=[state, bed_options], help="boot and stay").add_argument(
        "--timeout", type=float, default=600, metavar="SECONDS", help="stop when unused so long (600)"
    )
    add_action("exec", parents=[state, job], help="run the command after --").add_argument(
        "--fresh", action="store_true", help="first forget the host's files, as after a rebuild"
    )
    add_action("stop", parents=[state], help="shut down")
    return parser


def _files(options: argparse.Namespace, state: Path) -> Files:
    here = Path.cwd()
    above = [here, *here.parents, *state.parents]
    builds = [path for path in above if os.path.isfile(path / "CMakeCache.txt")]
    # Sorted, so that a directory is mounted before those inside it.
    binds = sorted({CHECKOUT, here, *builds, *options.bind, *options.share} - {Path("/")})
    return Files(options.root, binds, sorted(options.share))


def _connect(state: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with socket_path(state) as path:
            connection.connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        raise BedError(f"nothing runs in {state}; use `start` first") from None
    return connection


def _execute(state: Path, guest: int, command: list[str], timeout: float | None) -> int:
    request = frames.pack_request(os.getcwd(), client.inherited_variables(), command)
    return client.run_job(_connect(state), guest, request, timeout)


def _stop(state: Path) -> None:
    with contextlib.suppress(BedError, ConnectionError), _connect(state) as connection:
        connection.sendall(frames.pack(0, frames.STOP))
        connection.recv(1)


def _supervise_in_background(
    machines: list[Machine], kernel: Path, state: Path, idle_seconds: float
) -> None:
    """Returns once the guests are ready, leaving a detached process to look after them."""
    report, child_report = os.pipe()
    if os.fork():
        os.close(child_report)
        with open(report, encoding="utf-8") as stream:
            outcome = stream.read()
        if outcome != "ready":
            raise BedError(outcome or f"the supervisor failed; see {state / 'log'}")
        return

    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(state / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 1)
    os.dup2(1, 2)
    try:
        with Supervisor(machines, kernel, state) as supervisor:
            os.write(child_report, b"ready")
            os.close(child_report)
            supervisor.wait(idle_seconds)
    except BedError as error:
        os.write(child_report, str(error).encode())
    os._exit(0)


def _act(options: argparse.Namespace, command: list[str], hosts: list[str], bed: Describe) -> int:
    if options.action == "run":
        with tempfile.TemporaryDirectory(prefix="ibring-guest.") as scratch:
            state = Path(scratch)
            machines = bed(options, _files(options, state))
            with Supervisor(machines, find_kernel(machines[0].siw), state):
                return _execute(state, hosts.index(options.host), command, options.timeout)

    state = options.state.resolve()
    if options.action == "exec":
        forget = ["sh", "-c", "echo 3 >/proc/sys/vm/drop_caches"]
        for guest in range(len(hosts) if options.fresh else 0):
            _execute(state, guest, forget, options.timeout)
        return _execute(state, hosts.index(options.host), command, options.timeout)

    _stop(state)
    if options.action == "start":
        # The supervisor must keep none of the caller's pipes or locks: CTest would wait for it.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        state.mkdir(parents=True, exist_ok=True)
        machines = bed(options, _files(options, state))
        _supervise_in_background(machines, find_kernel(machines[0].siw), state, options.timeout)
    return 0


def main(
    description: str, bed_options: argparse.ArgumentParser, hosts: list[str], bed: Describe
) -> int:
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser(description, bed_options, hosts)
    options, command = parser.parse_args(arguments[:split]), arguments[split + 1 :]
    if bool(command) != (options.action in ("run", "exec")):
        parser.error("run and exec, and only they, take a command after --")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return _act(options, command, hosts, bed)
    except TimeoutError:
        print(f"{parser.prog}: {command[0]} ran past {options.timeout:g} s", file=sys.stderr)
        return client.TIMED_OUT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (BedError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return client.BED_FAILED
