"""A cluster's hardware, with every figure either stated by its owner or assumed."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from treering.hardware.gpus import Gpu

_BITS_PER_BYTE = 8


class ClusterKey(StrEnum):
    """The figures that have a default."""

    GPUS_PER_NODE = "gpus_per_node"
    NICS_PER_NODE = "nics_per_node"
    NIC_GBPS = "nic_gbps"
    NVLINK_DOMAIN_NODES = "nvlink_domain_nodes"


class _UsualNode(NamedTuple):
    gpus_per_node: int
    nic_gbps: float
    nvlink_domain_nodes: int = 1


# The makers' reference systems (DGX, HGX, NVL72, and HPE's for GH200 and MI250X). PCIe cards have
# none, so theirs are guesses, and not tuned. A higher rate raises the bandwidth that is expected.
_USUAL_NODES = {
    "v100_sxm": _UsualNode(8, 100),
    "t4": _UsualNode(4, 25),
    "a40": _UsualNode(4, 100),
    "a100_sxm_40gb": _UsualNode(8, 200),
    "a100_sxm": _UsualNode(8, 200),
    "l40s": _UsualNode(4, 100),
    "gh200": _UsualNode(4, 200),
    "rtx_pro_6000_server": _UsualNode(8, 200),
    "b300_sxm": _UsualNode(8, 800),
    "gb200": _UsualNode(4, 400, nvlink_domain_nodes=18),
    "gb300": _UsualNode(4, 800, nvlink_domain_nodes=18),
    "mi250x": _UsualNode(8, 100),  # Counted in dies, of which two share a card of 200 Gb/s.
}
_OTHER_NODE = _UsualNode(8, 400)  # H100, H200, B200, MI300X and its successors, and unnamed GPUs.


@dataclass(frozen=True, kw_only=True, slots=True)
class Cluster:
    gpu: Gpu
    gpus_per_node: int
    nics_per_node: int
    nic_gbps: float
    nvlink_domain_nodes: int
    assumed: frozenset[ClusterKey] = frozenset()
    """The figures that are defaults."""

    @property
    def nic_GBs(self) -> float:
        """The line rate of one card in one direction."""
        return self.nic_gbps / _BITS_PER_BYTE

    @property
    def node_network_GBs(self) -> float:
        """The line rate of all of a node's cards together, in one direction."""
        return self.nics_per_node * self.nic_GBs

    @property
    def assumptions(self) -> list[str]:
        """Each default that was taken, as it would be written in the description."""
        return [self.describe(key) for key in ClusterKey if key in self.assumed]

    def describe(self, key: ClusterKey) -> str:
        return f"{key}: {getattr(self, key):g}"


def resolve_cluster(
    gpu: Gpu,
    *,
    gpus_per_node: int | None = None,
    nics_per_node: int | None = None,
    nic_gbps: float | None = None,
    nvlink_domain_nodes: int | None = None,
) -> Cluster:
    """Fill in each figure that is None with what is usual for the GPU."""
    stated = {
        ClusterKey.GPUS_PER_NODE: gpus_per_node,
        ClusterKey.NICS_PER_NODE: nics_per_node,
        ClusterKey.NIC_GBPS: nic_gbps,
        ClusterKey.NVLINK_DOMAIN_NODES: nvlink_domain_nodes,
    }
    usual = _USUAL_NODES.get(gpu.name, _OTHER_NODE)
    gpus_per_node = gpus_per_node or usual.gpus_per_node
    return Cluster(
        gpu=gpu,
        gpus_per_node=gpus_per_node,
        nics_per_node=nics_per_node or gpus_per_node,
        nic_gbps=nic_gbps or usual.nic_gbps,
        nvlink_domain_nodes=nvlink_domain_nodes or usual.nvlink_domain_nodes,
        assumed=frozenset(key for key, value in stated.items() if value is None),
    )
