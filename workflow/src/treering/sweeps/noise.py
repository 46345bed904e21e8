"""Whether a difference between two sets of timings stands above their noise.

Noise has two parts. Cycles scatter within a launch, and the bootstrap measures that. Whole launches
drift, which no number of cycles reveals, and only repeated launches measure that. The interval
covers the larger of the two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.99
_RESAMPLES = 1000
_NEIGHBOURS = 2  # Sizes on each side that steady a noise estimate.


class Point(NamedTuple):
    """The timings of one candidate at one size."""

    median_us: float
    samples: int
    launches: int
    bootstrap_variance: float  # Of the logarithm of the median.
    drift_squares: float  # Summed over the logarithms of the launches' medians.


def measure_points(samples: pd.DataFrame) -> dict[int, Point]:
    """The points of one curve, by size."""
    sizes, times, launches = (samples[c].to_numpy() for c in ("size_bytes", "time_us", "launch"))
    order = np.lexsort((times, sizes))
    distinct, starts = np.unique(sizes[order], return_index=True)
    return {
        int(size): _point(times[rows], launches[rows])
        for size, rows in zip(distinct, np.split(order, starts[1:]), strict=True)
    }


def _point(times_us: NDArray[np.float64], launches: NDArray[np.int64]) -> Point:
    """`times_us` is sorted."""
    count, logs = len(times_us), np.log(times_us)
    if count == 1:
        return Point(float(times_us[0]), 1, 1, 0.0, 0.0)
    by_launch = pd.Series(logs).groupby(launches).median().to_numpy()
    return Point(
        median_us=float(np.median(times_us)),
        samples=count,
        launches=len(by_launch),
        bootstrap_variance=float(_resampled_medians(logs).var()) * count / (count - 1),
        drift_squares=float(by_launch.var()) * len(by_launch),
    )


def _resampled_medians(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    rng, count = np.random.default_rng(0), len(ordered)
    if count <= 64:
        return np.asarray(np.median(rng.choice(ordered, (_RESAMPLES, count)), axis=1))
    # The middle of `count` uniform draws follows a beta law, so the rest need not be drawn.
    middle = rng.beta((count + 1) / 2, (count + 1) / 2, _RESAMPLES)
    return np.take(ordered, (middle * count).astype(int))


def ratio_intervals(
    pairs: Sequence[tuple[Point, Point]], *, comparisons: int = 1
) -> list[tuple[float, float] | None]:
    """For pairs at ascending sizes, an interval for (second / first - 1) in percent.

    The intervals hold together, over all sizes and `comparisons` possible pairings. There is none
    where either side has a single sample.
    """
    scatter = np.array([a.bootstrap_variance + b.bootstrap_variance for a, b in pairs])
    squares = np.array([a.drift_squares + b.drift_squares for a, b in pairs])
    drift_freedom = np.array([a.launches + b.launches - 2 for a, b in pairs])
    tail = (1 - CONFIDENCE) / 2 / comparisons
    intervals: list[tuple[float, float] | None] = []
    for index, (first, second) in enumerate(pairs):
        if min(first.samples, second.samples) < 2:
            intervals.append(None)
            continue
        near = slice(max(0, index - _NEIGHBOURS), index + _NEIGHBOURS + 1)
        freedom = (first.samples + second.samples - 2) * min(2, len(pairs))
        error = np.sqrt(max(scatter[index], scatter[near].mean()))
        width = stdtrit(freedom, 1 - tail / len(pairs)) * error
        if drift_freedom[index]:
            drift = squares[near].sum() / drift_freedom[near].sum()
            error = np.sqrt(drift * (1 / first.launches + 1 / second.launches))
            width = max(width, stdtrit(drift_freedom[index], 1 - tail) * error)
        centre = np.log(second.median_us / first.median_us)
        low, high = np.expm1([centre - width, centre + width]) * 100
        intervals.append((float(low), float(high)))
    return intervals
