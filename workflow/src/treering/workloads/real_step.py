"""The kernel time of a real step, which M6 compares a prediction with."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from treering.core.errors import StrPath
from treering.traces.schemas import STEPS
from treering.traces.timeline import whole_steps


class RealStep(NamedTuple):
    """Sums of kernel durations. Overlap between the kernels is not subtracted."""

    trace: str
    compute_us: float
    communication_us: float


def median_step(trace: str, steps: pd.DataFrame) -> RealStep:
    """Take the medians over the steps table of the trace with this name."""
    whole = whole_steps(steps)
    return RealStep(trace, whole.compute_sum_us.median(), whole.communication_sum_us.median())


def read_real_step(trace: str | None, steps_files: Sequence[StrPath]) -> RealStep | None:
    """Read the median step from the trace's one steps table. None if there is no trace."""
    if trace is None:
        return None
    return median_step(trace, STEPS.read(steps_files[0]))
