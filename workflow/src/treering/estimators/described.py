"""The time of a collective on a cluster of which only the description is known."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from treering.core.phrases import counted
from treering.core.vocabulary import COLLECTIVES
from treering.estimators.algorithms import Algorithm, Fabric, Spread, fastest_us, list_algorithms
from treering.estimators.estimate import Basis
from treering.estimators.traits import Traits, shipped_network_prior
from treering.hardware.cluster import Cluster
from treering.hardware.placement import count_nodes


class DescribedCurve(NamedTuple):
    """Offers what a lookup needs of a `Curve`, and costs far less to make."""

    usual: list[Algorithm]
    fast: list[Algorithm]
    slow: list[Algorithm]
    note: str

    def at(self, log2_size: float) -> tuple[float, float, float]:
        size_bytes = 2**log2_size
        time_us = fastest_us(self.usual, size_bytes)
        below = math.log(time_us / fastest_us(self.fast, size_bytes))
        above = math.log(fastest_us(self.slow, size_bytes) / time_us)
        return math.log(time_us), below, above

    def basis(self, size_bytes: int) -> Basis:
        return Basis.BUILT_IN


class DescribedNetwork:
    def __init__(self, cluster: Cluster) -> None:
        prior = shipped_network_prior()
        self._fabric = Fabric.of(cluster)
        self._traits = [
            Traits(
                *(
                    usual * math.exp(sds * sd)
                    for usual, sd in zip(prior.usual, prior.spread, strict=True)
                )
            )
            for sds in (0, -1, 1)
        ]

    def curve(
        self, collective: str, world_size: int, nodes: int | None, ranks: Sequence[int] | None
    ) -> DescribedCurve | None:
        if collective not in COLLECTIVES:
            return None
        fabric = self._fabric
        if not nodes:
            nodes = count_nodes(ranks or range(world_size), fabric.gpus_per_node)
        spread = Spread(collective, world_size, nodes)
        usual, fast, slow = (list_algorithms(fabric, traits, spread) for traits in self._traits)
        note = f"for {world_size} ranks on {counted(nodes, 'node')}, from the cluster's description"
        return DescribedCurve(usual, fast, slow, note)
