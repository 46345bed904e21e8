"""Compare the times of two sweeps, size by size. They are the *sides* OLD and NEW."""

import glob
from collections.abc import Iterator, Mapping, Sequence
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
from treering.sweeps.schemas import CHANGES, MATCHED_ON, MEASUREMENTS, Change
from treering.sweeps.summary import timed_samples

# A point with one sample has no interval, so one of these must confirm its change. Both are
# judgements.
_MIN_STREAK = 3  # This many neighbouring sizes change in the same direction.
_GROSS_CHANGE_PERCENT = 25.0  # Its out-of-place and in-place times both change by this much.


class Comparison(NamedTuple):
    changes: pd.DataFrame
    unmatched: list[str]  # A sentence for each curve, or part of one, that only one side has.
    new_lacks_points: bool


class _Curve(NamedTuple):
    """One curve of one side, by size."""

    points: Mapping[int, Point]
    in_place_us: Mapping[int, float]  # NaN where the rows have only one half.


_ABSENT_CURVE = _Curve(points={}, in_place_us={})


def load_side(source: str, collective: str | None = None) -> tuple[pd.DataFrame, list[Problem]]:
    """Read a sweep's results folder or table, or logs given as a file, a folder or a pattern."""
    if table := _find_stored_table(source):
        return MEASUREMENTS.read(table), []
    logs = [SweepLog(path=str(file), collective=collective) for file in _find_logs(source)]
    if not logs:
        raise InputError(source, "matches no file")
    measurements, _, problems = collect_measurements(logs)
    if measurements.empty:
        raise TreeringError("\n".join([*map(str, problems), f"{source} has no usable run"]))
    return measurements, problems


def _find_stored_table(source: str) -> Path | None:
    path = Path(source)
    if path.suffix == ".parquet":
        return path
    if (path / "measurements.parquet").exists():
        return path / "measurements.parquet"
    tables = sorted(path.glob("sweeps/*/measurements.parquet"))
    if len(tables) > 1:
        folders = listed(table.parent for table in tables)
        raise InputError(source, f"holds several sweeps; name one of {folders}")
    return tables[0] if tables else None


def _find_logs(source: str) -> list[Path]:
    path = Path(source)
    if path.is_dir():
        matches = list(path.rglob("*"))
    elif path.exists():
        matches = [path]
    else:
        matches = [Path(match) for match in glob.glob(source, recursive=True)]  # noqa: PTH207
    return sorted(match for match in matches if match.is_file())


def compare_sweeps(old: pd.DataFrame, new: pd.DataFrame, *, threshold_percent: float) -> Comparison:
    """Find the change in time at each point that both tables of measurements have."""
    old_curves = _curves(old, "OLD")
    new_curves = _curves(new, "NEW")
    rows = []
    unmatched: list[str] = []
    new_lacks_points = False
    for key in old_curves | new_curves:
        labels = dict(zip(MATCHED_ON, key, strict=True))
        old_curve = old_curves.get(key, _ABSENT_CURVE)
        new_curve = new_curves.get(key, _ABSENT_CURVE)
        if only_old := old_curve.points.keys() - new_curve.points.keys():
            new_lacks_points = True
            unmatched.append(_describe_unmatched("OLD", labels, old_curve, len(only_old)))
        if only_new := new_curve.points.keys() - old_curve.points.keys():
            unmatched.append(_describe_unmatched("NEW", labels, new_curve, len(only_new)))
        for change in _changes(old_curve, new_curve, threshold_percent):
            rows.append({**labels, **change})
    if not rows:
        raise TreeringError("\n".join([*unmatched, "OLD and NEW have no point in common"]))
    return Comparison(CHANGES.from_rows(rows), unmatched, new_lacks_points)


def _curves(measurements: pd.DataFrame, side: str) -> dict[tuple[Any, ...], _Curve]:
    """Reduce one side to its curves, by their values of MATCHED_ON."""
    curves = {}
    for labels, samples in groups_of(timed_samples(measurements), MATCHED_ON):
        if samples.device.nunique() > 1:
            raise TreeringError(
                f"{side} has {describe_curve(labels)} on several kinds of device "
                f"({listed(samples.device.unique())}); give it the logs of one kind only"
            )
        # Without an out-of-place half, the in-place time is the main time and confirms nothing.
        has_both_halves = samples.algbw_GBs.notna()
        in_place_times = samples.in_place_time_us.where(has_both_halves)
        medians = in_place_times.groupby(samples.size_bytes).median()
        curves[tuple(labels.values())] = _Curve(
            points=measure_points(samples),
            in_place_us=dict(zip(medians.index, medians, strict=True)),
        )
    return curves


def _describe_unmatched(side: str, labels: Mapping[str, Any], curve: _Curve, sizes: int) -> str:
    if sizes == len(curve.points):
        return f"Only {side} has {describe_curve(labels)}."
    return f"Only {side} has {sizes} of the sizes of {describe_curve(labels)}."


def _changes(old: _Curve, new: _Curve, threshold_percent: float) -> Iterator[dict[str, Any]]:
    """Judge the change at each size that both curves have."""
    sizes = sorted(old.points.keys() & new.points.keys())
    pairs = [(old.points[size], new.points[size]) for size in sizes]
    percents = [_change_percent(before.median_us, after.median_us) for before, after in pairs]
    directions = [_direction(percent, threshold_percent) for percent in percents]
    streaks = _streak_lengths(directions)
    intervals = ratio_intervals(pairs)
    for size, percent, direction, streak, interval in zip(
        sizes, percents, directions, streaks, intervals, strict=True
    ):
        if interval:
            is_confirmed = interval.low_percent > 0 or interval.high_percent < 0
        else:
            in_place_percent = _change_percent(old.in_place_us[size], new.in_place_us[size])
            is_long_streak = streak >= min(_MIN_STREAK, len(sizes))
            is_confirmed = is_long_streak or _is_gross(percent, in_place_percent)
        is_uncertain = direction != Change.UNCHANGED and not is_confirmed
        yield {
            "size_bytes": size,
            "old_time_us": old.points[size].median_us,
            "new_time_us": new.points[size].median_us,
            "change_percent": percent,
            "change_low_percent": interval.low_percent if interval else None,
            "change_high_percent": interval.high_percent if interval else None,
            "verdict": Change.UNCERTAIN if is_uncertain else direction,
        }


def _change_percent(old_us: float, new_us: float) -> float:
    return (new_us / old_us - 1) * 100


def _direction(change_percent: float, threshold_percent: float) -> Change:
    if change_percent > threshold_percent:
        return Change.REGRESSION
    if change_percent < -threshold_percent:
        return Change.IMPROVEMENT
    return Change.UNCHANGED


def _streak_lengths(directions: Sequence[Change]) -> list[int]:
    """Give each item the length of the unbroken streak of equal items that it is part of."""
    lengths = []
    for _, streak in groupby(directions):
        length = len(list(streak))
        lengths += [length] * length
    return lengths


def _is_gross(out_of_place_percent: float, in_place_percent: float) -> bool:
    """Whether both halves of a row changed by much, and in the same direction."""
    percents = (out_of_place_percent, in_place_percent)
    much_slower = all(percent >= _GROSS_CHANGE_PERCENT for percent in percents)
    much_faster = all(percent <= -_GROSS_CHANGE_PERCENT for percent in percents)
    return much_slower or much_faster
