"""`treering compare`: print and store how the times of two sweeps differ."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from treering.core.errors import TreeringError
from treering.core.phrases import counted, duration, listed
from treering.core.sizes import format_size
from treering.core.tables import groups_of, rows_of
from treering.figures.style import save_figure
from treering.figures.sweeps import draw_changes
from treering.sweeps.compare import compare_sweeps, load_side
from treering.sweeps.labels import describe_curve, describe_origin
from treering.sweeps.noise import CONFIDENCE
from treering.sweeps.schemas import CHANGES, MATCHED_ON, Change

_COLUMN_TITLES = f"{'size':>10} {'old':>10} {'new':>10} {'change':>9}  {CONFIDENCE:.0%} interval"


def main(arguments: Namespace) -> int:
    """Compare the two sides. Returns 1 if there is a regression, and else 0."""
    old, old_problems = load_side(arguments.old, arguments.collective)
    new, new_problems = load_side(arguments.new, arguments.collective)
    for problem in (*old_problems, *new_problems):
        print(problem, file=sys.stderr)
    comparison = compare_sweeps(old, new, threshold_percent=arguments.threshold)
    changes = comparison.changes

    origins = [f"OLD: {_describe_origins(old)}", f"NEW: {_describe_origins(new)}"]
    print("\n".join(origins))
    _print_curves(changes)

    stem = Path(arguments.out)
    CHANGES.write(changes, stem.with_name(f"{stem.name}.csv"))
    save_figure(draw_changes(changes, arguments.threshold, "; ".join(origins)), stem)

    print()
    for sentence in comparison.unmatched:
        print(sentence)
    print(_conclusion(changes, arguments.threshold))
    print(f"Wrote {stem}.csv, {stem}.png and {stem}.svg.")

    if _count(changes, Change.REGRESSION):
        return 1
    if comparison.new_lacks_points and new_problems:
        raise TreeringError(
            "NEW cannot pass: it has the problems above, and it lacks points that OLD has"
        )
    return 0


def _describe_origins(measurements: pd.DataFrame) -> str:
    groups = groups_of(measurements, ["origin", "backend", "device"])
    return listed(describe_origin(labels) for labels, _ in groups)


def _print_curves(changes: pd.DataFrame) -> None:
    for curve, curve_changes in groups_of(changes, MATCHED_ON):
        print()
        print(describe_curve(curve))
        print(_COLUMN_TITLES)
        for change in rows_of(curve_changes):
            print(_format_change(change))


def _format_change(change: Mapping[str, Any]) -> str:
    if change["change_low_percent"] is None:
        interval = "one sample"
    else:
        interval = f"{change['change_low_percent']:+.1f}% to {change['change_high_percent']:+.1f}%"
    verdict = "" if change["verdict"] == Change.UNCHANGED else change["verdict"]
    line = (
        f"{format_size(change['size_bytes']):>10} "
        f"{duration(change['old_time_us']):>10} "
        f"{duration(change['new_time_us']):>10} "
        f"{change['change_percent']:>+8.1f}%  {interval:<20} {verdict}"
    )
    return line.rstrip()


def _conclusion(changes: pd.DataFrame, threshold_percent: float) -> str:
    threshold = f"{threshold_percent:g}%"
    text = f"{counted(_count(changes, Change.REGRESSION), 'regression')} beyond {threshold}."
    if uncertain := _count(changes, Change.UNCERTAIN):
        text += (
            f" At {counted(uncertain, 'other size')}, the time changed by more than {threshold}, "
            "but that may be noise."
        )
    return text


def _count(changes: pd.DataFrame, verdict: Change) -> int:
    return int((changes.verdict == verdict).sum())
