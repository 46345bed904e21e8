"""A fitted curve of time against size. Reading one takes no numpy, so every rank reads alike."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from treering.estimators.estimate import EXTRAPOLATED, INTERPOLATED, MEASURED

WAITING = "(times include waiting)"

_SAME_SIZE = 0.01


@dataclass(frozen=True, kw_only=True, slots=True)
class Curve:
    """Straight between its knots on log scales, flat before them, and linear in size after."""

    collective: str
    world_size: int
    nodes: int | None
    group: str | None = None  # Set on the curve of one group.
    stride: int | None = None  # Set on the curve of one mesh axis.
    log2_sizes: list[float]
    log_times: list[float]
    below: list[float]  # From the time down to the interval's lower end, in logarithms.
    above: list[float]
    measured_sizes: list[int]
    shape: list[float]  # The prior's parameters that fit best.
    note: str = ""

    def at(self, log2_size: float) -> tuple[float, float, float]:
        """The logarithm of the time, and the interval's reach below and above it."""
        knots = self.log2_sizes
        if log2_size <= knots[0]:
            return self.log_times[0], self.below[0], self.above[0]
        if log2_size >= knots[-1]:
            growth = (log2_size - knots[-1]) * math.log(2)
            return self.log_times[-1] + growth, self.below[-1], self.above[-1]
        right = bisect_left(knots, log2_size)
        share = (knots[right] - log2_size) / (knots[right] - knots[right - 1])
        time, below, above = (
            values[right] + share * (values[right - 1] - values[right])
            for values in (self.log_times, self.below, self.above)
        )
        return time, below, above

    def basis(self, size_bytes: int) -> str:
        sizes = self.measured_sizes
        index = bisect_left(sizes, size_bytes * (1 - _SAME_SIZE))
        if index < len(sizes) and sizes[index] <= size_bytes * (1 + _SAME_SIZE):
            return MEASURED
        return INTERPOLATED if 0 < index < len(sizes) else EXTRAPOLATED
