"""What an estimator misses of a workload, and how to fix that.

A *gap* is all calls of one op that were missed for the same reason. Its *time at stake* is the
time that the predicted step gives to those calls, and that no measurement supports.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from treering.core.phrases import counted, duration
from treering.core.tables import rows_of
from treering.workloads.coverage import RATE_KEYS
from treering.workloads.pricing import Miss, MissReason, PricedNode
from treering.workloads.schemas import GAPS

_OP_FIXES = {
    MissReason.FITTED: (
        "The time comes from a fit to other shapes. "
        "Set `fill: true`, or add a trace of this model to the estimator."
    ),
    MissReason.SHAPE_MISMATCH: (
        "The op was measured only at other shapes. "
        "Set `fill: true`, or add a trace of this model to the estimator."
    ),
    MissReason.UNMAPPED: (
        "The op was never measured. Set `fill: true`, add a trace that runs it to the estimator, "
        "or declare it under `coverage` in the config."
    ),
    MissReason.INVALID_ARGS: (
        "The call is not an operator with known sizes and process groups. Dump the job's graphs "
        "with `dump_compiled_graphs`, or declare the call under `coverage.accepted_misses`."
    ),
    MissReason.NO_SUB_KERNELS: "List the parts of the op under `coverage.composites`.",
    MissReason.PARTIAL: "Some parts of the op were never measured. Set `fill: true`.",
}
_COLLECTIVE_FIX = (
    "Add a sweep of this collective to the estimator, with this message size and number of ranks."
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Gap:
    miss: Miss
    target: str
    calls: int
    distinct_shapes: int
    at_stake_us: float
    fix: str
    """What the user can do, in whole sentences."""

    @property
    def is_unpriced(self) -> bool:
        """Whether neither the estimator nor PyTorch has a usable time for these calls."""
        return self.miss.reason == MissReason.INVALID_ARGS or self.at_stake_us == 0


def find_gaps(priced_nodes: Iterable[PricedNode]) -> list[Gap]:
    """Group the missed calls into gaps.

    The reason with the most time at stake comes first, and within a reason the largest gap.
    """
    missed: dict[tuple[Miss, str], list[PricedNode]] = defaultdict(list)
    for priced in priced_nodes:
        if priced.miss:
            missed[priced.miss, priced.node.target].append(priced)
    gaps = [_gap(miss, target, calls) for (miss, target), calls in missed.items()]
    total_us = {miss: _at_stake_us(group) for miss, group in _by_miss(gaps).items()}
    return sorted(
        gaps, key=lambda gap: (total_us[gap.miss], gap.miss.label, gap.at_stake_us), reverse=True
    )


def gap_table(gaps: Iterable[Gap]) -> pd.DataFrame:
    return GAPS.from_rows(
        {
            "reason": gap.miss.label,
            "target": gap.target,
            "calls": gap.calls,
            "shapes": gap.distinct_shapes,
            "at_stake_us": gap.at_stake_us,
            "mend": gap.fix,
        }
        for gap in gaps
    )


def describe_coverage(coverage: pd.DataFrame, gaps: Sequence[Gap]) -> str:
    """Make the text of coverage.txt: the metrics, and then the gaps with their fixes."""
    if coverage.empty:
        return "The workload names no estimator, so it has no coverage.\n"
    lines = [_describe_metrics(row) for row in rows_of(coverage)]
    for miss, group in _by_miss(gaps).items():
        lines.append("")
        lines.append(f"{miss.label}: {duration(_at_stake_us(group))} at stake")
        lines.extend(_describe_gaps(group))
    return "\n".join(lines) + "\n"


def _gap(miss: Miss, target: str, calls: Sequence[PricedNode]) -> Gap:
    is_collective = calls[0].node.collective is not None
    return Gap(
        miss=miss,
        target=target,
        calls=len(calls),
        distinct_shapes=len({str(call.shapes) for call in calls}),
        at_stake_us=sum(call.time_us for call in calls),
        fix=_COLLECTIVE_FIX if is_collective else _OP_FIXES[miss.reason],
    )


def _by_miss(gaps: Iterable[Gap]) -> dict[Miss, list[Gap]]:
    groups: dict[Miss, list[Gap]] = defaultdict(list)
    for gap in gaps:
        groups[gap.miss].append(gap)
    return groups


def _at_stake_us(gaps: Iterable[Gap]) -> float:
    return sum(gap.at_stake_us for gap in gaps)


def _describe_metrics(row: dict[str, Any]) -> str:
    metrics = [f"{metric.upper()} {row[f'{metric}_percent']:.1f}%" for metric in RATE_KEYS]
    if row["m6_ratio"] is not None:
        metrics.append(f"M6 {row['m6_ratio']:.2f}")
    fitted = f"another {row['fitted_time_percent']:.1f}% of the time is fitted from other shapes"
    return f"{row['tables']}: {'  '.join(metrics)}  ({fitted})"


def _describe_gaps(gaps: Iterable[Gap]) -> Iterator[str]:
    """Give a line for each gap, and each fix once, below the gaps that it applies to."""
    gaps_by_fix: dict[str, list[Gap]] = defaultdict(list)
    for gap in gaps:
        gaps_by_fix[gap.fix].append(gap)
    for fix, group in gaps_by_fix.items():
        for gap in group:
            counts = f"{counted(gap.calls, 'call')}, {counted(gap.distinct_shapes, 'shape')}"
            yield f"  {duration(gap.at_stake_us):>9}  {gap.target} ({counts})"
        yield f"  How to fix: {fix}"
