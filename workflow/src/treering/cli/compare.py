"""`treering compare`."""

import sys
from argparse import Namespace
from pathlib import Path

import pandas as pd

from treering.core.errors import TreeringError
from treering.core.phrases import counted, duration, listed
from treering.core.sizes import format_size
from treering.core.tables import groups_of, rows_of
from treering.figures.style import save_figure
from treering.figures.sweeps import draw_changes
from treering.sweeps.compare import compare_sweeps, load_side
from treering.sweeps.labels import describe_curve, describe_origin
from treering.sweeps.schemas import CHANGES, MATCHED_ON, REGRESSION, UNCERTAIN, UNCHANGED


def _origins(side: pd.DataFrame) -> str:
    kinds = groups_of(side, ["origin", "backend", "device"])
    return listed(describe_origin(kind) for kind, _ in kinds)


def main(arguments: Namespace) -> int:
    (old, old_problems), (new, new_problems) = (
        load_side(side, arguments.collective) for side in (arguments.old, arguments.new)
    )
    for problem in (*old_problems, *new_problems):
        print(problem, file=sys.stderr)
    changes, unmatched, new_lacks_points = compare_sweeps(
        old, new, threshold_percent=arguments.threshold
    )
    origins = [f"{name}: {_origins(side)}" for name, side in (("OLD", old), ("NEW", new))]
    print("\n".join(origins))
    for curve, own in groups_of(changes, MATCHED_ON):
        print(
            f"\n{describe_curve(curve)}\n"
            f"{'size':>10} {'old':>10} {'new':>10} {'change':>9}  99% interval"
        )
        for row in rows_of(own):
            low, high = row["change_low_percent"], row["change_high_percent"]
            interval = "one sample" if low is None else f"{low:+.1f}% to {high:+.1f}%"
            times = f"{duration(row['old_time_us']):>10} {duration(row['new_time_us']):>10}"
            verdict = "" if row["verdict"] == UNCHANGED else row["verdict"]
            print(
                f"{format_size(row['size_bytes']):>10} {times} "
                f"{row['change_percent']:>+8.1f}%  {interval:<20} {verdict}".rstrip()
            )
    stem = Path(arguments.out)
    CHANGES.write(changes, stem.with_name(f"{stem.name}.csv"))
    save_figure(draw_changes(changes, arguments.threshold, "; ".join(origins)), stem)
    regressions, doubts = (
        int((changes.verdict == verdict).sum()) for verdict in (REGRESSION, UNCERTAIN)
    )
    noise = (
        f" At {counted(doubts, 'more size')} the change is beyond it, but may be noise."
        if doubts
        else ""
    )
    print(
        "",
        *unmatched,
        f"{counted(regressions, 'regression')} beyond {arguments.threshold:g}%.{noise}",
        sep="\n",
    )
    print(f"Wrote {stem}.csv, {stem}.png and {stem}.svg.")
    if not regressions and new_lacks_points and new_problems:
        raise TreeringError("NEW has the problems above and lacks points of OLD, so it cannot pass")
    return int(regressions > 0)
