"""How the times of two sweeps differ, size by size."""

import glob
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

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
_GROSS_PERCENT = 25.0  # Or both halves of one row must change by this much.


class _Curve(NamedTuple):
    points: dict[int, Point]
    in_place_us: dict[int, float]  # NaN where the rows have one half only.


class Comparison(NamedTuple):
    changes: pd.DataFrame
    unmatched: list[str]  # A sentence on all that only one side has.
    new_lacks_points: bool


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


def compare_sweeps(old: pd.DataFrame, new: pd.DataFrame, *, threshold_percent: float) -> Comparison:
    """The change in time at each size that both have."""
    olds, news = _curves(old, "OLD"), _curves(new, "NEW")
    rows: list[dict[str, Any]] = []
    unmatched, lacks, nothing = [], False, _Curve({}, {})
    for key in {**olds, **news}:
        curve = dict(zip(MATCHED_ON, key, strict=True))
        before, after = olds.get(key, nothing), news.get(key, nothing)
        for side, own, other in (("OLD", before, after), ("NEW", after, before)):
            if alone := own.points.keys() - other.points.keys():
                lacks |= side == "OLD"
                part = f"{len(alone)} of the sizes of " if len(alone) < len(own.points) else ""
                unmatched.append(f"Only {side} has {part}{describe_curve(curve)}.")
        rows += ({**curve, **row} for row in _changes(before, after, threshold_percent))
    if not rows:
        raise TreeringError("\n".join([*unmatched, "OLD and NEW have no point in common"]))
    return Comparison(CHANGES.from_rows(rows), unmatched, lacks)


def _curves(measurements: pd.DataFrame, side: str) -> dict[tuple[Any, ...], _Curve]:
    curves = {}
    for curve, samples in groups_of(timed_samples(measurements), MATCHED_ON):
        if samples.device.nunique() > 1:
            devices = listed(samples.device.unique())
            raise TreeringError(f"{side} has {describe_curve(curve)} on {devices}; give it one")
        second_half = samples.in_place_time_us.where(samples.algbw_GBs.notna())
        medians = second_half.groupby(samples.size_bytes).median()
        in_place_us = dict(zip(medians.index, medians, strict=True))
        curves[tuple(curve.values())] = _Curve(measure_points(samples), in_place_us)
    return curves


def _changes(old: _Curve, new: _Curve, threshold_percent: float) -> Iterator[dict[str, Any]]:
    sizes = sorted(old.points.keys() & new.points.keys())
    pairs = [(old.points[size], new.points[size]) for size in sizes]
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
            again = (new.in_place_us[sizes[index]] / old.in_place_us[sizes[index]] - 1) * 100
            is_gross = all(signs[index] * c >= _GROSS_PERCENT for c in (changes[index], again))
            is_clear = is_gross or streaks[index] >= min(_STREAK, len(sizes))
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
