"""Predict the time of a step by playing its nodes, in a given order, on two streams.

One stream computes and the other communicates. Collectives queue up on theirs, and computing
stops only where it needs the result of one. The model has one rank, no kernel launch overhead,
and no slowdown of kernels that overlap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from treering.graphs.format import GETITEM, WAIT, Node
from treering.ops.collectives import EAGER_NAMESPACE
from treering.workloads.pricing import PricedNode


class Stream(StrEnum):
    COMPUTE = "compute"
    COMMUNICATION = "communication"


class Span(NamedTuple):
    """The time for which one node occupies a stream."""

    node: str
    target: str
    stream: Stream
    start_us: float
    duration_us: float


@dataclass(slots=True)
class Replay:
    step_us: float = 0.0
    compute_us: float = 0.0
    communication_us: float = 0.0
    spans: list[Span] = field(default_factory=list)

    @property
    def exposed_communication_us(self) -> float:
        """The part of the step in which nothing is computed."""
        return max(0.0, self.step_us - self.compute_us)


def replay(graphs: Iterable[Sequence[PricedNode]]) -> Replay:
    """Play graphs one after another. Each is given as its nodes, in the order to run them."""
    result = Replay()
    # When each stream has finished all that it was given so far.
    compute_end_us = 0.0
    communication_end_us = 0.0
    for graph in graphs:
        # When the result of each collective arrives, and so that of each view of it.
        arrival_us: dict[str, float] = {}
        for priced in graph:
            node = priced.node
            time_us = priced.time_us
            inputs_ready_us = max((arrival_us.get(name, 0.0) for name in node.inputs), default=0.0)
            if node.is_communication:
                stream = Stream.COMMUNICATION
                start_us = max(compute_end_us, communication_end_us, inputs_ready_us)
                communication_end_us = start_us + time_us
                arrival_us[node.name] = communication_end_us
                result.communication_us += time_us
                if _blocks_until_done(node):
                    compute_end_us = communication_end_us
            elif _only_passes_inputs_on(priced):
                stream = Stream.COMPUTE
                start_us = compute_end_us
                arrival_us[node.name] = inputs_ready_us
            else:
                stream = Stream.COMPUTE
                start_us = max(compute_end_us, inputs_ready_us)
                compute_end_us = start_us + time_us
                result.compute_us += time_us
            if time_us:
                result.spans.append(Span(node.name, node.target, stream, start_us, time_us))
    result.step_us = max(compute_end_us, communication_end_us)
    return result


def _blocks_until_done(collective: Node) -> bool:
    """An eager collective, such as `dist.all_reduce`, has no separate wait in the graph."""
    return collective.target.startswith(f"{EAGER_NAMESPACE}.")


def _only_passes_inputs_on(priced: PricedNode) -> bool:
    """A view or a `getitem` reads no data, so it does not wait for its inputs."""
    target = priced.node.target
    return target == GETITEM or (priced.time_us == 0 and target != WAIT)
