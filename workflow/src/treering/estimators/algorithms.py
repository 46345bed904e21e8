"""What NCCL's algorithms cost on given hardware. docs/estimators.md explains the formulas.

Each algorithm has a latency and a time for each byte, and the fastest one at a size is taken.
A *domain* is a set of GPUs that reach each other without the network: a node, or an NVLink rack.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treering.core.vocabulary import Collective, bus_factor
from treering.estimators.traits import Traits
from treering.hardware.cluster import Cluster, Wiring

# NCCL builds these from sends and receives. The root of a gather does the work of an all-to-all.
_TO_EVERY_PEER = frozenset(
    [Collective.ALL_TO_ALL, Collective.ALL_TO_ALLV, Collective.GATHER, Collective.SCATTER]
)
_WITH_PAT = frozenset([Collective.ALL_GATHER, Collective.REDUCE_SCATTER])
# NCCL's own tuning model rates PAT at three quarters of a ring's bandwidth.
_PAT_SLOWDOWN = 4 / 3
# NVLS carries the whole message over each link, so it gains nothing in smaller groups.
_MIN_NVLS_RANKS = 5
_BYTES_PER_US_AT_1_GBS = 1e3


class Fabric(NamedTuple):
    """The figures of a cluster that decide the time of a collective."""

    gpus_per_node: int
    domain_nodes: int
    link_GBs: float
    card_GBs: float
    cards_per_gpu: float
    is_mesh: bool = False
    has_nvls: bool = False
    has_trees: bool = True
    """And PAT. gloo has neither."""

    @classmethod
    def of(cls, cluster: Cluster) -> "Fabric":
        return cls(
            gpus_per_node=cluster.gpus_per_node,
            domain_nodes=cluster.nvlink_domain_nodes,
            link_GBs=cluster.link_GBs,
            card_GBs=cluster.nic_GBs,
            cards_per_gpu=cluster.nics_per_node / cluster.gpus_per_node,
            is_mesh=cluster.wiring == Wiring.MESH,
            has_nvls=cluster.has_nvls,
        )


class Spread(NamedTuple):
    """A collective, and how its ranks are spread over the cluster."""

    collective: str
    world_size: int
    nodes: int
    domains: int | None = None
    """Unset, the nodes fill as few domains as they can."""


class Algorithm(NamedTuple):
    latency_us: float
    us_per_byte: float
    bend: float
    """How the two combine. At 1 they add up, and below 1 they overlap. Above 1 the full rate is
    reached only slowly, as in a pipeline that takes time to fill."""


def fastest_us(algorithms: Iterable[Algorithm], size_bytes: float) -> float:
    return min(
        math.pow(latency_us ** (1 / bend) + (us_per_byte * size_bytes) ** (1 / bend), bend)
        for latency_us, us_per_byte, bend in algorithms
    )


def count_domains(fabric: Fabric, spread: Spread) -> int:
    return spread.domains or math.ceil(spread.nodes / fabric.domain_nodes)


def list_algorithms(fabric: Fabric, traits: Traits, spread: Spread) -> list[Algorithm]:
    """List the ways in which NCCL can run a collective."""
    group = _Group(fabric, traits, spread)
    if spread.collective == Collective.SEND_RECV:
        return [group.send()]
    if spread.collective in _TO_EVERY_PEER:
        return [group.all_to_all()]
    algorithms = list(group.rings())
    if not fabric.has_trees:
        return algorithms
    if spread.collective == Collective.ALL_REDUCE:
        algorithms += group.trees()
        if fabric.has_nvls and group.local_ranks >= _MIN_NVLS_RANKS:
            algorithms.append(group.nvls())
    elif spread.collective in _WITH_PAT and group.local_ranks == 1:
        algorithms += group.pat()
    return algorithms


class _Group:
    """The links that one group of ranks can use. Rates are kept as microseconds for each byte."""

    def __init__(self, fabric: Fabric, traits: Traits, spread: Spread) -> None:
        self.fabric = fabric
        self.traits = traits
        self.collective = spread.collective
        self.ranks = spread.world_size
        self.domains = count_domains(fabric, spread)
        self.local_ranks = self.ranks / self.domains
        # Sibling groups run at the same time, so a group has only the cards of its own GPUs.
        gpus_on_node = min(self.ranks / spread.nodes, fabric.gpus_per_node)
        self.node_cards = gpus_on_node * fabric.cards_per_gpu
        self.domain_cards = self.node_cards * spread.nodes / self.domains

        congestion = traits.congestion * math.log2(max(self.domains / 2, 1))
        slowdown = traits.network_slowdown * (1 + traits.network_loss) * (1 + congestion)
        self.card_us = slowdown / (fabric.card_GBs * _BYTES_PER_US_AT_1_GBS)
        self.ideal_link_us = traits.link_slowdown / (fabric.link_GBs * _BYTES_PER_US_AT_1_GBS)

    def link_us(self, peers: float) -> float:
        """Give the time for a byte that a rank sends to any of `peers` in its domain."""
        if peers <= 0:
            return 0.0
        link_us = self.ideal_link_us * (1 + self.traits.link_loss)
        if self.fabric.is_mesh:
            return link_us * max(1, (self.fabric.gpus_per_node - 1) / max(peers, 1))
        return link_us

    def send(self) -> Algorithm:
        """Each rank sends to the next, so one rank of each domain uses the network."""
        traits = self.traits
        if self.domains == 1:
            latency_us = traits.launch_us + traits.link_hop_us
            return Algorithm(latency_us, self.link_us(1), traits.link_bend)
        cards = min(self.node_cards, max(1, self.fabric.cards_per_gpu))
        network_us = self.card_us / cards * (1 + traits.send_loss) * (1 + traits.one_peer_loss)
        link_us = self.link_us(min(1, self.local_ranks - 1))
        latency_us = traits.launch_us + traits.network_hop_us
        return Algorithm(latency_us, max(network_us, link_us), traits.send_bend)

    def all_to_all(self) -> Algorithm:
        """Each rank sends a piece to every peer, and pays for each of them."""
        traits = self.traits
        local_peers = self.local_ranks - 1
        latency_us = traits.launch_us + local_peers * traits.link_peer_us
        link_us = self.link_us(local_peers) * local_peers / self.ranks
        if self.domains == 1:
            return Algorithm(latency_us + traits.link_hop_us, link_us, traits.link_bend)
        remote_peers = self.ranks - self.local_ranks
        latency_us += traits.network_hop_us * (1 + remote_peers * traits.peer_share)
        leaving_bytes = self.local_ranks * remote_peers / self.ranks
        network_us = leaving_bytes * self.card_us / self.domain_cards * (1 + traits.send_loss)
        return Algorithm(latency_us, max(network_us, link_us), traits.send_bend)

    def rings(self) -> Iterator[Algorithm]:
        """A ring takes a step for each rank, and NCCL runs one through each card."""
        traits = self.traits
        rounds = 2 if self.collective == Collective.ALL_REDUCE else 1
        bus_bytes = bus_factor(self.collective, self.ranks)
        link_us = bus_bytes * self.link_us(self.local_ranks - 1)
        if self.domains == 1:
            latency_us = traits.launch_us + rounds * (self.ranks - 1) * traits.link_hop_us
            yield Algorithm(latency_us, link_us, traits.link_bend)
            return
        hops = self.domains - 1 + (self.ranks - self.domains) * traits.step_share
        network_us = bus_bytes * self.card_us / self.domain_cards
        yield from self._protocols(0, rounds * hops, max(network_us, link_us), traits.ring_bend)

    def trees(self) -> Iterator[Algorithm]:
        """Data goes up and down a chain in each domain, and a binary tree between them."""
        if self.domains == 1:
            return
        traits = self.traits
        chain_us = 2 * (self.local_ranks - 1) * traits.link_hop_us
        link_us = bus_factor(self.collective, self.ranks) * self.link_us(self.local_ranks - 1)
        us_per_byte = max(self._tree_network_us(), link_us)
        hops = 2 * math.log2(self.domains)
        yield from self._protocols(chain_us, hops, us_per_byte, traits.tree_bend)

    def nvls(self) -> Algorithm:
        """The switches add up the data of a domain, and a tree joins the domains."""
        traits = self.traits
        latency_us = traits.launch_us + traits.switch_us * math.log2(self.local_ranks)
        link_us = self.ideal_link_us * (1 + traits.switch_loss)
        if self.domains == 1:
            return Algorithm(latency_us, link_us, traits.link_bend)
        hops = 2 * math.log2(self.domains)
        latency_us += hops * traits.network_hop_us * (1 + traits.simple_delay)
        return Algorithm(latency_us, max(self._tree_network_us(), link_us), traits.tree_bend)

    def pat(self) -> Iterator[Algorithm]:
        """Parallel aggregated trees need few hops, but still a short step for each rank."""
        hops = math.log2(self.ranks) + (self.ranks - 1) * self.traits.step_share
        network_us = bus_factor(self.collective, self.ranks) * self.card_us / self.domain_cards
        yield from self._protocols(0, hops, _PAT_SLOWDOWN * network_us, self.traits.ring_bend)

    def _tree_network_us(self) -> float:
        """A node sends each byte up and down. Of two nodes, each sends it only one way."""
        traits = self.traits
        on_two_nodes = 1 + traits.two_node_loss
        on_many_nodes = 2 * (1 + traits.tree_loss)
        sent = {2: on_two_nodes, 3: (on_two_nodes + on_many_nodes) / 2}
        return sent.get(self.domains, on_many_nodes) * self.card_us / self.domain_cards

    def _protocols(
        self, local_us: float, hops: float, us_per_byte: float, bend: float
    ) -> Iterator[Algorithm]:
        """Give an algorithm over the network twice: for a low latency, and for the full rate."""
        traits = self.traits
        latency_us = traits.launch_us + local_us + hops * traits.network_hop_us
        yield Algorithm(latency_us, us_per_byte * (1 + traits.low_latency_loss), bend)
        delay_us = hops * traits.network_hop_us * traits.simple_delay
        yield Algorithm(latency_us + delay_us, us_per_byte, bend)
