"""Predict the time of a step by playing its nodes, in a given order, on two streams.

One stream computes and the other communicates. Collectives queue up on theirs, and computing
stops only where it needs the result of one. The model has one rank and no kernel launch overhead.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class TaskKind(StrEnum):
    COMPUTE = "compute"  # With no time, it is a view: it reads no data, and so waits for none.
    COLLECTIVE = "collective"  # It starts, and computing goes on.
    BLOCKING_COLLECTIVE = "blocking_collective"  # Such as `dist.all_reduce`, which has no wait.
    WAIT = "wait"


class Task(NamedTuple):
    """One call of a graph."""

    node: str
    target: str
    kind: TaskKind
    inputs: list[str]  # The nodes that it reads.
    time_us: float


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
    overlapped_collectives: int = 0
    """How many collectives run at least partly beside compute."""
    spans: list[Span] = field(default_factory=list)

    @property
    def exposed_communication_us(self) -> float:
        """The time that communication adds to the step."""
        return max(0.0, self.step_us - self.compute_us)


def replay(graphs: Iterable[Sequence[Task]], overlap_cost: float = 0.0) -> Replay:
    """Play graphs one after another. Each is given as its tasks, in the order to run them.

    `overlap_cost` is the share of its speed that compute loses while a collective runs, since
    that takes cores or SMs too.
    """
    result = Replay()
    # When each stream has finished all that it was given so far.
    compute_end_us = 0.0
    communication_end_us = 0.0
    not_yet_overlapped: list[float] = []  # The ends of such collectives.
    for graph in graphs:
        # When the result of each collective arrives, and so that of each view of it.
        arrival_us: dict[str, float] = {}
        for task in graph:
            inputs_ready_us = max((arrival_us.get(name, 0.0) for name in task.inputs), default=0.0)
            if task.kind in (TaskKind.COLLECTIVE, TaskKind.BLOCKING_COLLECTIVE):
                stream = Stream.COMMUNICATION
                start_us = max(compute_end_us, communication_end_us, inputs_ready_us)
                duration_us = task.time_us
                communication_end_us = start_us + duration_us
                arrival_us[task.node] = communication_end_us
                not_yet_overlapped.append(communication_end_us)
                result.communication_us += task.time_us
                if task.kind == TaskKind.BLOCKING_COLLECTIVE:
                    compute_end_us = communication_end_us
            elif task.kind == TaskKind.COMPUTE and task.time_us == 0:
                arrival_us[task.node] = inputs_ready_us
                continue
            else:
                stream = Stream.COMPUTE
                start_us = max(compute_end_us, inputs_ready_us)
                link_busy_us = max(0.0, communication_end_us - start_us)
                duration_us = _slowed_us(task.time_us, link_busy_us, overlap_cost)
                compute_end_us = start_us + duration_us
                result.compute_us += task.time_us
                if task.time_us:
                    result.overlapped_collectives += sum(
                        end > start_us for end in not_yet_overlapped
                    )
                    not_yet_overlapped.clear()
            if task.time_us:
                result.spans.append(Span(task.node, task.target, stream, start_us, duration_us))
    result.step_us = max(compute_end_us, communication_end_us)
    return result


def _slowed_us(time_us: float, link_busy_us: float, overlap_cost: float) -> float:
    """How long an op takes that starts while the link is busy for another `link_busy_us`."""
    speed = 1 - overlap_cost
    if time_us < link_busy_us * speed:
        return time_us / speed
    return time_us + link_busy_us * overlap_cost if time_us else 0.0
