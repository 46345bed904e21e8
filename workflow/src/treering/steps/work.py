"""The time that a pass keeps the compute stream busy, by category."""

from operator import add
from typing import NamedTuple

from treering.steps.engine import PIPELINE_BUBBLE


class Work(NamedTuple):
    """In microseconds. Collectives count only with the part that nothing hides."""

    matmul: float = 0.0
    attention: float = 0.0
    memory_bound: float = 0.0
    tensor_parallel: float = 0.0
    context_parallel: float = 0.0
    launch: float = 0.0
    """The time by which the host is slower than the GPU."""

    @property
    def total_us(self) -> float:
        return sum(self)

    def plus(self, other: "Work") -> "Work":
        return Work(*map(add, self, other))

    def times(self, factor: float) -> "Work":
        return Work(*(time_us * factor for time_us in self))


DATA_PARALLEL = "data_parallel"
OPTIMIZER = "optimizer"
STRAGGLERS = "stragglers"
# The keys of a prediction's breakdown.
CATEGORIES = (*Work._fields, DATA_PARALLEL, PIPELINE_BUBBLE, OPTIMIZER, STRAGGLERS)
