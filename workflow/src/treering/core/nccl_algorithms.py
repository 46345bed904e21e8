"""Which algorithms NCCL can run for a collective, with a protocol, and on given hardware.

The rules are those of `ncclTopoTuneModel` in NCCL's src/graph/tuning.cc. If NCCL_ALGO and
NCCL_PROTO leave it nothing to run, NCCL falls back to Ring without a word up to 2.23, and fails
from 2.24 on.
"""

import re

from treering.core.phrases import listed
from treering.core.vocabulary import ALGORITHMS, DEFAULT, Collective

# NCCL builds every other collective from sends and receives, and ignores NCCL_ALGO for it.
ALGORITHMS_BY_COLLECTIVE: dict[str, tuple[str, ...]] = {
    Collective.ALL_REDUCE: ("Ring", "Tree", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree"),
    Collective.ALL_GATHER: ("Ring", "CollNetDirect", "NVLS", "PAT"),
    Collective.REDUCE_SCATTER: ("Ring", "CollNetDirect", "NVLS", "PAT"),
    Collective.BROADCAST: ("Ring",),
    Collective.REDUCE: ("Ring",),
}

WITH_EVERY_PROTOCOL = ("Ring", "Tree")  # The others have only Simple.
_LOW_LATENCY_PROTOCOLS = ("LL", "LL128")
_COLLNET = ("CollNetDirect", "CollNetChain")
_NVLINK_SHARP = ("NVLS", "NVLSTree")

_FIRST_RELEASE = {
    "CollNetDirect": (2, 14),
    "CollNetChain": (2, 14),
    "NVLS": (2, 17),
    "NVLSTree": (2, 18),
    "PAT": (2, 23),
}
_FIRST_RELEASE_WITHOUT_FALLBACK = (2, 24)

# NVLink SHARP needs the NVSwitch that came with Hopper. A device that is not listed may have it.
_DEVICE_WITHOUT_NVLINK_SHARP = re.compile(
    r"\b(?:[PVA]100|A800|A10G?|A[34]0|T4|L4|L[24]0S?|RTX|GeForce|PCIe|AMD)\b", re.IGNORECASE
)


def find_algorithm_obstacle(collective: str, algorithm: str, protocol: str = DEFAULT) -> str | None:
    """Say why NCCL cannot run this combination on any machine, or return None.

    The default, and a list such as `Ring,Tree`, leave NCCL a choice and meet no obstacle.
    """
    if algorithm not in ALGORITHMS:
        return None
    if algorithm not in ALGORITHMS_BY_COLLECTIVE.get(collective, ()):
        owners = [name for name, known in ALGORITHMS_BY_COLLECTIVE.items() if algorithm in known]
        return f"{algorithm} exists only for {listed(owners)}"
    if protocol in _LOW_LATENCY_PROTOCOLS and algorithm not in WITH_EVERY_PROTOCOL:
        return f"{algorithm} has only the Simple protocol, and not {protocol}"
    return None


def find_cluster_obstacle(
    algorithm: str,
    *,
    world_size: int,
    nodes: int,
    device: str | None = None,
    version: str | None = None,
    has_collnet: bool | None = None,
    forces_pat: bool = False,
) -> str | None:
    """Say why NCCL cannot run an algorithm on these ranks, or return None.

    What is None is unknown, and rules nothing out. `version` is NCCL's, such as "2.21.5".
    `has_collnet` and `forces_pat` stand for NCCL_COLLNET_ENABLE=1 and NCCL_PAT_ENABLE=1. To NCCL,
    hosts that share an NVLink domain are one node.
    """
    release = _release(version)
    first_release = _FIRST_RELEASE.get(algorithm)
    if release and first_release and release < first_release:
        major, minor = first_release
        return f"{algorithm} needs NCCL {major}.{minor} or later, and this is {version}"
    if algorithm in _NVLINK_SHARP and device and _DEVICE_WITHOUT_NVLINK_SHARP.search(device):
        return f"{algorithm} needs NVLink SHARP, which {device} does not have"
    if algorithm in ("NVLSTree", *_COLLNET) and nodes == 1:
        return f"{algorithm} needs at least two nodes"
    if algorithm in _COLLNET and has_collnet is False:
        return f"{algorithm} needs NCCL_COLLNET_ENABLE=1"
    if algorithm == "NVLS" and nodes > 1 and has_collnet is False:
        return "NVLS across nodes needs NCCL_COLLNET_ENABLE=1, unlike NVLSTree"
    if algorithm == "PAT" and world_size > nodes and not forces_pat:
        return "PAT needs one rank on each node"
    return None


def may_fall_back(version: str | None) -> bool:
    """Whether this NCCL may finish a run with another algorithm than the forced one."""
    release = _release(version)
    return release is None or release < _FIRST_RELEASE_WITHOUT_FALLBACK


def _release(version: str | None) -> tuple[int, int] | None:
    match = re.match(r"(\d+)\.(\d+)", version or "")
    return (int(match[1]), int(match[2])) if match else None
