"""Break a job's time down by op and by kernel, in one pass over its traces."""

from typing import NamedTuple

import pandas as pd

from treering.core.errors import StrPath
from treering.hardware.gpus import Gpu
from treering.traces.op_shapes import OpTotal, rank_op_shapes, sum_ops
from treering.traces.op_tree import OpTree
from treering.traces.recording import counted_steps, open_recordings
from treering.traces.schemas import TimeKind
from treering.traces.top_kernels import rank_kernels, sum_kernels


class Breakdown(NamedTuple):
    op_shapes: pd.DataFrame
    top_kernels: pd.DataFrame


def break_down(
    folder: StrPath, traces: pd.DataFrame, steps: pd.DataFrame, stated_gpu: Gpu | None = None
) -> Breakdown:
    """Make the tables from the datasets events/, ops/ and kernels/ in a folder.

    `stated_gpu` gives the peaks where a trace names no GPU that has a data sheet.
    """
    op_totals: list[OpTotal] = []
    kernel_totals = []
    for recording in open_recordings(folder, traces, steps):
        tree = OpTree(recording)
        op_totals += sum_ops(recording, tree)
        if recording.has_kernels:
            kernel_totals.append(sum_kernels(recording, tree))
    step_counts = {
        str(kind): int(n) for kind, n in counted_steps(steps).time_kind.value_counts().items()
    }
    return Breakdown(
        op_shapes=rank_op_shapes(op_totals, step_counts, stated_gpu),
        top_kernels=rank_kernels(kernel_totals, step_counts.get(TimeKind.DEVICE, 0)),
    )
