"""How the times of two sweeps differ, size by size."""

import glob
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from treering.core.errors import InputError, Problem, TreeringError
from treering.core.phrases import listed
from treering.core.tables import groups_of
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.labels import describe_curve
from treering.sweeps.noise import Point, measure_points, ratio_intervals
from treering.sweeps.schemas import (
    CHANGES,
    IMPROVEMENT,
    MATCHED_ON,
    MEASUREMENTS,
    REGRESSION,
    UNCERTAIN,
    UNCHANGED,
)
from treering.sweeps.summary import timed_samples

_STREAK = 3  # Without repeats, this many neighbouring sizes must agree.


def load_side(source: str, collective: str | None = None) -> tuple[pd.DataFrame, list[Problem]]:
    """Read a sweep's results folder or table, or logs given as a file, a folder or a pattern."""
    path = Path(source)
    tables = [path] if path.suffix == ".parquet" else sorted(path.glob("measurements.parquet"))
    tables = tables or sorted(path.glob("sweeps/*/measurements.parquet"))
    if len(tables) > 1:
        raise InputError(
            source, f"holds several sweeps; name one of {listed(t.parent for t in tables)}"
        )
    if tables:
        return MEASUREMENTS.read(tables[0]), []
    if path.exists():
        found = sorted(path.rglob("*")) if path.is_dir() else [path]
    else:
        found = sorted(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207
    logs = [SweepLog(path=str(file), collective=collective) for file in found if file.is_file()]
    if not logs:
        raise InputError(source, "matches no file")
    measurements, _, problems = collect_measurements(logs)
    if measurements.empty:
        raise TreeringError("\n".join([*map(str, problems), f"{source} has no usable run"]))
    return measurements, problems


def compare_sweeps(
    old: pd.DataFrame, new: pd.DataFrame, *, threshold_percent: float
) -> tuple[pd.DataFrame, list[str]]:
    """The change in time at each size that both have, and a sentence on all that only one has."""
    olds, news = _curves(old, "OLD"), _curves(new, "NEW")
    rows: list[dict[str, Any]] = []
    unmatched = []
    for key in {**olds, **news}:
        curve = dict(zip(MATCHED_ON, key, strict=True))
        before, after = olds.get(key, {}), news.get(key, {})
        for side, own, other in (("OLD", before, after), ("NEW", after, before)):
            if alone := own.keys() - other.keys():
                part = f"{len(alone)} of the sizes of " if len(alone) < len(own) else ""
                unmatched.append(f"Only {side} has {part}{describe_curve(curve)}.")
        rows += ({**curve, **row} for row in _changes(before, after, threshold_percent))
    if not rows:
        raise TreeringError("\n".join([*unmatched, "OLD and NEW have no point in common"]))
    return CHANGES.from_rows(rows), unmatched


def _curves(measurements: pd.DataFrame, side: str) -> dict[tuple[Any, ...], dict[int, Point]]:
    curves = {}
    for curve, samples in groups_of(timed_samples(measurements), MATCHED_ON):
        if samples.device.nunique() > 1:
            devices = listed(samples.device.unique())
            raise TreeringError(f"{side} has {describe_curve(curve)} on {devices}; give it one")
        curves[tuple(curve.values())] = measure_points(samples)
    return curves


def _changes(
    old: dict[int, Point], new: dict[int, Point], threshold_percent: float
) -> Iterator[dict[str, Any]]:
    sizes = sorted(old.keys() & new.keys())
    pairs = [(old[size], new[size]) for size in sizes]
    changes = [(after.median_us / before.median_us - 1) * 100 for before, after in pairs]
    signs = [(change > threshold_percent) - (change < -threshold_percent) for change in changes]
    streaks = [
        length for _, run in groupby(signs) for length in [len(list(run))] for _ in range(length)
    ]
    for index, interval in enumerate(ratio_intervals(pairs)):
        low, high = interval or (None, None)
        if interval:
            is_clear = interval[0] > 0 or interval[1] < 0
        else:
            is_clear = streaks[index] >= min(_STREAK, len(sizes))
        beyond = REGRESSION if signs[index] > 0 else IMPROVEMENT
        yield {
            "size_bytes": sizes[index],
            "old_time_us": pairs[index][0].median_us,
            "new_time_us": pairs[index][1].median_us,
            "change_percent": changes[index],
            "change_low_percent": low,
            "change_high_percent": high,
            "verdict": UNCHANGED if not signs[index] else beyond if is_clear else UNCERTAIN,
        }
