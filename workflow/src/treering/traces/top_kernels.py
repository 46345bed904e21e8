"""Rank a job's kernels, copies and memsets by name, whether or not the trace shows their op."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from treering.ops.work import Family
from treering.traces.kernel_families import kernel_family
from treering.traces.op_tree import OpTree, op_family
from treering.traces.recording import Recording, rows_of_events
from treering.traces.schemas import TOP_KERNELS

_KEYS = ["name", "family", "category"]


def sum_kernels(recording: Recording, tree: OpTree) -> pd.DataFrame:
    """Sum the time of one trace's kernels by name and family."""
    kernels = recording.kernels
    # The last entry of each list is for NO_ROW, and so for a kernel without an op.
    op_families = [*map(op_family, tree.ops.name.cat.categories), Family.OTHER]
    owner_name_codes = np.append(tree.ops.name.cat.codes.to_numpy()[tree.owner], -1)
    pieces = kernels[["name", "category", "is_communication"]].assign(
        op_name_code=owner_name_codes[rows_of_events(tree.ops, kernels.op_event)],
        calls=1,
        time_us=kernels.duration_us,
        without_op_us=kernels.duration_us * kernels.op_event.isna(),
        in_steps_us=kernels.duration_us * recording.in_steps(kernels),
    )
    keys = ["name", "category", "is_communication", "op_name_code"]
    totals = pieces.groupby(keys, observed=True, as_index=False).sum()
    families = [
        Family.COMMUNICATION if is_communication else kernel_family(name, op_families[code])
        for name, _, is_communication, code in totals[keys].itertuples(index=False)
    ]
    return totals.assign(family=[family.value for family in families]).astype(
        {"name": str, "category": str}
    )


def rank_kernels(totals: Sequence[pd.DataFrame], step_count: int) -> pd.DataFrame:
    """Join the totals of all ranks, which recorded `step_count` steps together."""
    if not totals:
        return TOP_KERNELS.from_rows([])
    joined = pd.concat(totals).groupby(_KEYS, as_index=False).sum()
    joined = joined.sort_values("time_us", ascending=False, kind="stable")
    return TOP_KERNELS.conform(
        joined.assign(
            share_percent=100 * joined.time_us / joined.time_us.sum(),
            per_step_us=joined.in_steps_us / step_count,
        )
    )
