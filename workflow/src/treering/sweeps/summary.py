"""Statistics per point: one curve at one size."""

import numpy as np
import pandas as pd

from treering.core.vocabulary import bus_factor
from treering.sweeps.schemas import CURVE, SUMMARY


def timed_samples(measurements: pd.DataFrame) -> pd.DataFrame:
    """The rows that moved data, with the time that statistics use."""
    samples = measurements[measurements.size_bytes > 0]
    return samples.assign(time_us=samples.time_us.fillna(samples.in_place_time_us))


def summarize(measurements: pd.DataFrame) -> pd.DataFrame:
    samples = timed_samples(measurements)
    # Printed bandwidths have two decimals and changed their meaning in 2.9, so they are recomputed.
    samples = samples.assign(algbw_GBs=samples.size_bytes / samples.time_us / 1e3)
    points = samples.groupby([*CURVE, "size_bytes"], dropna=False, sort=True)
    times = points.time_us
    summary = pd.DataFrame(
        {
            "samples": times.size(),
            "median_time_us": times.median(),
            "p95_time_us": times.quantile(0.95, interpolation="linear"),
            "cycle_cv_percent": times.std(ddof=0) / times.mean() * 100,
            "median_algbw_GBs": points.algbw_GBs.median(),
            "min_time_us": times.min(),
            "median_in_place_time_us": points.in_place_time_us.median(),
            "launches": points.launch.nunique(),
            "channels_used": points.channels_used.max(),
        }
    ).reset_index()
    factor = np.array(list(map(bus_factor, summary.collective, summary.world_size)), dtype=float)
    bus_bytes = factor * summary.size_bytes / 1e3
    return SUMMARY.conform(
        summary.assign(
            median_busbw_GBs=factor * summary.median_algbw_GBs,
            peak_busbw_GBs=bus_bytes / summary.min_time_us,
            p95_time_busbw_GBs=bus_bytes / summary.p95_time_us,
        )
    )
