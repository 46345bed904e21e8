"""Traits: what a data sheet does not say about a cluster, and measurements do.

Every trait is positive, and a larger one never makes a collective faster. A *loss* is extra time
as a share of the ideal time, so a loss of 0.25 means that 80% of the rate is reached.

network_prior.json holds the usual value of each trait, and how much clusters differ in it.
network_prior_fit.py fits that file to public measurements.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

NETWORK_PRIOR_FILE = Path(__file__).with_name("network_prior.json")


class Traits(NamedTuple):
    launch_us: float
    """What every call takes."""
    link_hop_us: float
    """One step from a GPU to its neighbour."""
    link_peer_us: float
    """What all-to-all pays for each peer that it reaches without the network."""
    switch_us: float
    """The latency of NVLS for each doubling of the ranks."""
    link_loss: float
    switch_loss: float
    """Of NVLS."""
    network_hop_us: float
    """One message from a node to another."""
    step_share: float
    """Of a network hop: a ring's step inside a node, which waits for the sends to the next node."""
    peer_share: float
    """Of a network hop: what all-to-all pays for each peer behind the network."""
    network_loss: float
    tree_loss: float
    """This and the next four come on top of `network_loss`."""
    two_node_loss: float
    """Of a tree on two nodes. At about 1, it is no faster than a ring."""
    send_loss: float
    """Of all-to-all and of sends."""
    one_peer_loss: float
    """Of a send, on top of `send_loss`. NCCL gives a single peer few channels."""
    congestion: float
    """The loss for each doubling of the nodes past two."""
    simple_delay: float
    """What the Simple protocol adds to a network hop, as a share of it."""
    low_latency_loss: float
    """Of the LL and LL128 protocols over the network."""
    link_bend: float
    """This and the next three are values of `Algorithm.bend`."""
    ring_bend: float
    tree_bend: float
    send_bend: float
    link_slowdown: float = 1.0
    """The described rate over the true one."""
    network_slowdown: float = 1.0


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class NetworkPrior:
    """The contents of network_prior.json."""

    usual: Traits
    spread: Traits
    """The standard deviation of each trait's logarithm among clusters."""


@cache
def shipped_network_prior() -> NetworkPrior:
    stored = json.loads(NETWORK_PRIOR_FILE.read_text())
    return NetworkPrior(
        usual=Traits(**{name: usual for name, (usual, _) in stored.items()}),
        spread=Traits(**{name: spread for name, (_, spread) in stored.items()}),
    )
