"""The figures that sum up a curve: base latency, peak bandwidth, half-way size and dips."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from treering.core.tables import groups_of
from treering.sweeps.schemas import CURVE, CURVES, DIPS

_FLAT = 1.25  # Times within this factor of the smallest are on the latency floor.
_LARGEST_FLOOR_BYTES = 1 << 20  # Beyond it, a flat stretch is a change of protocol.
_STILL_RISING = 1.1  # Gain in bandwidth over the last doubling.
_DIP_PERCENT = 10.0


def describe_curves(summary: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of curves, and one of their dips."""
    curves, dips = [], []
    for curve, points in groups_of(summary, CURVE):
        sizes, times, busbw = (
            points[column].to_numpy(float)
            for column in ("size_bytes", "median_time_us", "median_busbw_GBs")
        )
        own_dips = [{**curve, **dip} for dip in _dips(points)]
        peak = int(busbw.argmax())
        earlier = busbw[sizes <= sizes[-1] / 2]
        dips += own_dips
        curves.append(
            {
                **curve,
                "points": len(points),
                "base_latency_us": _base_latency_us(sizes, times),
                "peak_busbw_GBs": busbw[peak],
                "peak_size_bytes": int(sizes[peak]),
                "saturated": bool(len(earlier) and busbw[peak] < _STILL_RISING * earlier.max()),
                "half_bandwidth_bytes": _half_bandwidth_bytes(sizes, busbw),
                "dips": len(own_dips),
            }
        )
    return CURVES.from_rows(curves), DIPS.from_rows(dips)


def _base_latency_us(sizes: np.ndarray, times: np.ndarray) -> float | None:
    """None if the sweep starts where bytes already cost time."""
    small = sizes <= max(4 * sizes[0], 1024)
    on_floor = sizes[0] <= 1024 or (
        sizes[0] <= _LARGEST_FLOOR_BYTES
        and sizes[small][-1] >= 2 * sizes[0]
        and times[small][-1] <= _FLAT * times[0]
    )
    return float(np.median(times[small])) if on_floor else None


def _half_bandwidth_bytes(sizes: np.ndarray, busbw: np.ndarray) -> int | None:
    """Interpolated on log scales. None if the first size is already past half of the peak."""
    half = busbw.max() / 2
    above = int(np.argmax(busbw >= half))
    if above == 0:
        return None
    around = slice(above - 1, above + 1)
    return round(math.exp(np.interp(np.log(half), np.log(busbw[around]), np.log(sizes[around]))))


def _dips(points: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Sizes that are slower per byte than a smaller one, by more than the samples scatter."""
    sizes, busbw, fastest, slowest, samples = (
        points[column].to_numpy()
        for column in (
            "size_bytes",
            "median_busbw_GBs",
            "peak_busbw_GBs",
            "p95_time_busbw_GBs",
            "samples",
        )
    )
    for index in range(1, len(sizes)):
        best = int(busbw[:index].argmax())
        drop_percent = (1 - busbw[index] / busbw[best]) * 100
        if drop_percent >= _DIP_PERCENT and fastest[index] < slowest[best]:
            yield {
                "size_bytes": int(sizes[index]),
                "better_size_bytes": int(sizes[best]),
                "drop_percent": drop_percent,
                "samples": int(samples[index]),
            }
