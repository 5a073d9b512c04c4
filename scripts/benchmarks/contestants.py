"""Who is measured, and with which settings."""

import difflib
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .bed import Bed, Failure

Kind = Literal["ibring", "peer", "raw"]

NAMES = {
    "native": ["ibring", "vader", "ucx"],
    # A model places a write when its target polls for completions, which ib_write_lat does not.
    "model": ["ibring", "openib", "ucx"],
    "verbs": ["ibring", "raw", "openib", "ucx"],
}
OTHER_FRAMEWORKS = ("btl_", "pml_", "mpi_", "opal_")


@dataclass
class Contestant:
    name: str
    kind: Kind
    launcher: list[str] = field(default_factory=list)  # mpirun and its options
    missing: str = ""  # why it cannot run
    failures: list[str] = field(default_factory=list)


def mca(parameters: dict[str, str]) -> list[str]:
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


def exported(*variables: str) -> list[str]:
    return [word for variable in variables for word in ("-x", variable)]


def ibring(bed: Bed, variant: str = "") -> Contestant:
    """`variant` holds NAME=VALUE words: parameters, or build=DIR for another build of the plugin."""
    parameters = {"pml": "ob1", "btl": "self,ibring", "btl_ibring_fabric": "verbs" if bed.ports else "ucx"}
    if bed.ports:
        parameters["btl_ibring_max_rails"] = "1"
        if bed.ports[0].name == bed.ports[1].name:
            parameters["btl_ibring_if_include"] = bed.ports[0].name
    launcher = bed.program("ibring-run")
    for word in shlex.split(variant):
        name, equals, value = word.removeprefix("btl_ibring_").partition("=")
        if not equals:
            raise Failure(f"--variant takes NAME=VALUE words, not '{word}'")
        if name == "build":
            launcher = str(Path(value).resolve() / "bin" / "ibring-run")
        elif name in bed.parameters:
            parameters[f"btl_ibring_{name}"] = value
        elif word.startswith(OTHER_FRAMEWORKS) and not word.startswith("btl_ibring_"):
            parameters[name] = value
        else:  # Open MPI would ignore it, and the variant would measure nothing.
            nearest = difflib.get_close_matches(name, bed.parameters, n=1, cutoff=0)[0]
            raise Failure(f"there is no parameter btl_ibring_{name}; the nearest is btl_ibring_{nearest}")
    local_only = [] if bed.ports else exported("UCX_NET_DEVICES=lo")
    return Contestant(f"ibring {variant}".strip(), "ibring", [launcher, *mca(parameters), *local_only])


def raw() -> Contestant:
    missing = "" if shutil.which("ib_write_lat") else "perftest is not installed"
    return Contestant("raw", "raw", ["mpirun"], missing)


def vader(components: set[str]) -> Contestant:
    btl = "vader" if "btl:vader" in components else "sm"
    missing = "" if f"btl:{btl}" in components else "this Open MPI has no shared-memory BTL"
    return Contestant("vader", "peer", ["mpirun", *mca({"pml": "ob1", "btl": f"self,{btl}"})], missing)


def openib(bed: Bed, components: set[str], options: str | None) -> Contestant:
    if options:
        return Contestant("openib", "peer", ["mpirun", *shlex.split(options)])
    if "btl:openib" not in components:
        return Contestant("openib", "peer", missing="this Open MPI has no btl/openib")
    if bed.ports[0].link_layer != "infiniband":
        return Contestant("openib", "peer", missing="on Ethernet it needs a build with rdma_cm, and --openib-options")
    parameters = {
        "pml": "ob1",
        "btl": "self,openib",
        "btl_openib_allow_ib": "1",
        "btl_openib_use_eager_rdma": "1",
        "btl_openib_if_include": bed.ports[0].name,
    }
    return Contestant("openib", "peer", ["mpirun", *mca(parameters)])


def ucx(bed: Bed, components: set[str], options: str | None) -> Contestant:
    if options:
        return Contestant("ucx", "peer", ["mpirun", *shlex.split(options)])
    if "pml:ucx" not in components:
        return Contestant("ucx", "peer", missing="this Open MPI has no pml/ucx")
    if not bed.ports:
        variables = ["UCX_TLS=posix,cma,self"]
    elif bed.ports[0].link_layer == "iwarp":
        return Contestant("ucx", "peer", missing="UCX does not run on iWARP")
    else:
        port = bed.ports[0]
        transports = "rc_verbs,ud_verbs" if bed.name == "model" else "rc"
        variables = [f"UCX_TLS={transports},self", f"UCX_NET_DEVICES={port.name}"]
        if port.driver == "rxe":  # Without these, UCX drops its own handshakes.
            variables += [f"UCX_IB_GID_INDEX={port.gid_index}", "UCX_UD_VERBS_ETH_DGID_CHECK=n"]
    parameters = {"pml": "ucx", "osc": "ucx", "btl": "self", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    return Contestant("ucx", "peer", ["mpirun", *mca(parameters), *exported(*variables)])
