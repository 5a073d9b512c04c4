"""Describes one guest, and turns the description into boot files and a QEMU process."""

import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from .client import BedError

_HERE = Path(__file__).resolve().parent
CHECKOUT = _HERE.parent.parent

_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/bed/bin",
    "HOME": "/root",
    "TMPDIR": "/dev/shm",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}

_KERNEL_OPTIONS = [
    "console=ttyS0 panic=-1 mitigations=off cryptomgr.notests",
    # A busy host stalls a guest's CPUs, which its clock checks would take for broken hardware.
    "tsc=reliable no_timer_check nowatchdog",
    # `boot` starts the other CPUs, and says why. Their arrival must not patch the kernel either.
    "maxcpus=1 noreplace-smp no_ipi_broadcast=1",
]


@dataclass
class Files:
    """What a guest sees of the host: `binds` appear inside `root`; only `shares` take writes."""

    root: Path
    binds: list[Path]
    shares: list[Path]


@dataclass
class Machine:
    name: str
    files: Files
    cpus: int
    memory_mib: int
    siw: bool = False
    numa: bool = False
    network: list[str] = field(default_factory=list)  # shell commands, run at boot
    cables: list[tuple[str, socket.socket]] = field(default_factory=list)  # MAC address and wire
    hosts: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    programs: dict[str, str] = field(default_factory=dict)  # scripts to put on the PATH


def find_kernel(siw: bool) -> Path:
    if not shutil.which("qemu-system-x86_64"):
        raise BedError("QEMU is not installed; run scripts/deps guest")
    command = [str(_HERE / "kernel"), *(["--siw"] if siw else [])]
    made = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if made.returncode:
        raise BedError("could not make the guest's kernel; scripts/deps guest siw installs the tools")
    return Path(made.stdout.strip())


def _write_boot_files(machine: Machine, kernel: Path, bed: Path) -> None:
    shutil.rmtree(bed, ignore_errors=True)
    (bed / "beds").mkdir(parents=True)
    (bed / "bin").mkdir()
    for module in "__init__", "frames", "agent", "client":
        shutil.copy(_HERE / f"{module}.py", bed / "beds")
    shutil.copy(_HERE / "boot", bed)
    if machine.siw:
        shutil.copy(kernel / "siw.ko", bed)
    for name, text in machine.programs.items():
        (bed / "bin" / name).write_text(text)
        (bed / "bin" / name).chmod(0o755)

    files = machine.files
    mounts = [["root", str(files.root)], *(["bind", str(path)] for path in files.binds)]
    mounts += [["share", f"share{n}", str(path)] for n, path in enumerate(files.shares)]
    hosts = {"localhost": "127.0.0.1", machine.name: "127.0.0.1", **machine.hosts}
    environment = {**_ENVIRONMENT, **machine.environment}
    contents = {
        "files": [shlex.join(words) for words in mounts],
        "network": machine.network,
        "hostname": [machine.name],
        "hosts": [f"{address} {name}" for name, address in hosts.items()],
        "environment": [f"{name}={value}" for name, value in environment.items()],
    }
    for name, lines in contents.items():
        (bed / name).write_text("\n".join(lines) + "\n")


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def _export(path: Path, tag: str, writable: bool = False) -> list[str]:
    options = f"local,path={_escaped(path)},mount_tag={tag},security_model=none,multidevs=remap"
    return ["-virtfs", options if writable else f"{options},readonly=on"]


def _numa_nodes(machine: Machine) -> list[str]:
    arguments = []
    for node in range(2):
        arguments += ["-object", f"memory-backend-ram,id=ram{node},size={machine.memory_mib // 2}M"]
        arguments += ["-numa", f"node,nodeid={node},memdev=ram{node}"]
        arguments += ["-numa", f"cpu,node-id={node},socket-id={node}"]
    return arguments


def console_of(machine: Machine, state: Path) -> Path:
    return state / f"{machine.name}.console"


def boot(
    machine: Machine, kernel: Path, state: Path, channel: socket.socket
) -> "subprocess.Popen[bytes]":
    """Starts QEMU, which dies with the calling thread. The agent talks on `channel`."""
    bed = state / f"{machine.name}.boot"
    _write_boot_files(machine, kernel, bed)

    command = ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64"]
    command += ["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"]
    # Nehalem has CRC32 instructions but no AVX, which QEMU emulates slowly. RDRAND seeds the
    # random generator, whose first seeding patches the kernel, before the other CPUs start.
    command += ["-accel", "tcg,thread=multi", "-cpu", "Nehalem,+rdrand"]
    command += ["-m", f"{machine.memory_mib}M"]
    command += ["-smp", f"{machine.cpus},sockets={2 if machine.numa else 1},threads=1"]
    command += ["-kernel", str(kernel / "vmlinuz"), "-initrd", str(kernel / "initrd")]
    command += ["-append", " ".join(_KERNEL_OPTIONS)]
    command += ["-chardev", f"socket,id=agent,fd={channel.fileno()}"]
    command += ["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent"]
    command += _export(Path("/"), "host") + _export(bed, "bed")
    for number, path in enumerate(machine.files.shares):
        command += _export(path, f"share{number}", writable=True)
    for number, (mac, wire) in enumerate(machine.cables):
        command += ["-netdev", f"socket,id=wire{number},fd={wire.fileno()}"]
        command += ["-device", f"virtio-net-pci,netdev=wire{number},mac={mac},romfile="]
    if machine.numa:
        command += _numa_nodes(machine)

    ends = [channel, *(wire for _, wire in machine.cables)]
    with console_of(machine, state).open("wb") as console:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=[end.fileno() for end in ends],
        )
    for end in ends:
        end.close()
    return process
