"""Rank the compute ops of a job by their own time, which leaves out the ops inside them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from treering.core.errors import StrPath
from treering.ops.collectives import COMMUNICATION_OP_PATTERN
from treering.traces.device_calls import FUSED_MATMUL_OP_PATTERN
from treering.traces.schemas import OPS, TOP_OPS

_KEYS = ["name", "time_kind"]


def read_op_times(ops_dir: StrPath) -> Iterator[pa.Table]:
    """Yield the columns that `top_ops` needs, one trace at a time to save memory."""
    for path in sorted(Path(ops_dir).glob("*.parquet")):
        yield OPS.read_arrow(path, [*_KEYS, "own_time_us", "communication_us"])


def top_ops(op_tables: Iterable[pa.Table]) -> pd.DataFrame:
    """Sum each compute op's own time over the ops tables of all ranks. The largest comes first."""
    totals = pd.concat(map(_sum_compute_ops, op_tables)).groupby(_KEYS, as_index=False).sum()
    totals = totals[totals.own_time_us > 0]
    totals = totals.sort_values("own_time_us", ascending=False, kind="stable")
    all_ops_us = totals.groupby("time_kind").own_time_us.transform("sum")
    return TOP_OPS.conform(totals.assign(share_percent=totals.own_time_us / all_ops_us * 100))


def _sum_compute_ops(ops: pa.Table) -> pd.DataFrame:
    # On a CPU no kernel shows that an op communicates, so its name has to tell.
    name = pc.field("name")
    is_communication_op = pc.match_substring_regex(name, COMMUNICATION_OP_PATTERN)
    is_fused_matmul = pc.match_substring_regex(name, FUSED_MATMUL_OP_PATTERN)
    is_compute = (pc.field("communication_us") == 0) & (~is_communication_op | is_fused_matmul)
    by_op = ops.filter(is_compute).group_by(_KEYS, use_threads=False)
    totals: pd.DataFrame = by_op.aggregate(
        [("own_time_us", "count"), ("own_time_us", "sum")]
    ).to_pandas()
    return totals.rename(columns={"own_time_us_count": "calls", "own_time_us_sum": "own_time_us"})
