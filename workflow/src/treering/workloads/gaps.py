"""What an estimator misses of a workload, ranked by the time at stake, and how to mend it."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from treering.core.phrases import counted, duration
from treering.core.tables import rows_of
from treering.workloads.pricing import Priced
from treering.workloads.schemas import GAPS

_MENDS = {
    "fitted": "priced by a fit from other shapes; set `fill: true`, or add a trace of this model",
    "shape_mismatch": "measured only at other shapes; set `fill: true`, "
    "or add a trace of this model",
    "unmapped": "never measured; set `fill: true`, add a trace that runs it, "
    "or declare it under `coverage`",
    "invalid_args": "not an operator with known sizes and groups; dump the job's graphs with "
    "`dump_compiled_graphs`, or declare it under `coverage.accepted_misses`",
    "no_sub_kernels": "list its parts under `coverage.composites`",
    "partial": "some of its parts were never measured; set `fill: true`",
}
_COLLECTIVE_MEND = "add a sweep of this collective that covers its size and its number of ranks"


def find_gaps(priced: Iterable[Priced]) -> pd.DataFrame:
    missed: dict[tuple[str, str], list[Priced]] = defaultdict(list)
    for each in priced:
        if each.miss_reason:
            missed[each.miss_reason, each.node.target].append(each)
    rows = [
        {
            "reason": reason,
            "target": target,
            "calls": len(own),
            "shapes": len({str(each.shapes) for each in own}),
            "at_stake_us": sum(each.time_us for each in own),
            "mend": _COLLECTIVE_MEND
            if own[0].node.collective
            else _MENDS[reason.partition(":")[0]],
        }
        for (reason, target), own in missed.items()
    ]
    gaps = GAPS.from_rows(rows)
    by_reason = gaps.groupby("reason").at_stake_us.transform("sum")
    ordered = gaps.assign(total=by_reason).sort_values(
        ["total", "reason", "at_stake_us"], ascending=False
    )
    return GAPS.conform(ordered)


def describe_coverage(coverage: pd.DataFrame, gaps: pd.DataFrame) -> str:
    lines = []
    for row in rows_of(coverage):
        rates = "  ".join(f"M{n} {row[f'm{n}_percent']:.1f}%" for n in range(1, 6))
        ratio = "" if row["m6_ratio"] is None else f"  M6 {row['m6_ratio']:.2f}"
        lines.append(
            f"{row['tables']}: {rates}{ratio}  (fits price another "
            f"{row['fitted_time_percent']:.1f}% of the time)"
        )
    for reason, own in gaps.groupby("reason", sort=False):
        lines += ["", f"{reason}: {duration(own.at_stake_us.sum())} at stake"]
        for mend, alike in own.groupby("mend", sort=False):
            lines += [
                f"  {duration(gap['at_stake_us']):>9}  {gap['target']} "
                f"({counted(gap['calls'], 'call')}, {counted(gap['shapes'], 'shape')})"
                for gap in rows_of(alike)
            ]
            lines.append(f"  To mend: {mend}.")
    return "\n".join(lines or ["The workload names no estimator."]) + "\n"
