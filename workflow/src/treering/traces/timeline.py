"""Where each step's time went: compute, communication, both at once, copies, or nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from numpy.typing import NDArray

from treering.traces.schemas import COLLECTIVES, CPU_TIME, KERNELS, OPS, STEPS

# Ops that only queue a collective, wait for one, or wrap other ops.
_NOT_COMPUTE = r"^(?:c10d|_c10d_functional\w*|autograd|_dtensor|fsdp)::|^record_param_comms$"
# Inductor's own CPU kernels leave no event. They run between the ops inside these.
_COMPILED = r"^(?:Torch-Compiled Region|CompiledFunction)"

Floats = NDArray[np.float64]


def summarize_steps(trace_dir: Path, info: dict[str, Any]) -> pd.DataFrame:
    rows = (
        _cpu_steps(trace_dir, info) if info["time_kind"] == CPU_TIME else _device_steps(trace_dir)
    )
    shared = {key: info[key] for key in ("trace", "rank", "time_kind")}
    return STEPS.from_rows({**shared, **row} for row in rows)


def whole_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps that the profiler numbered, or the whole recording where it numbered none."""
    return steps[steps.step.notna()] if steps.step.notna().any() else steps


def _device_steps(trace_dir: Path) -> Iterator[dict[str, Any]]:
    """A device runs behind its host, so a step lasts from its first kernel to the next step's."""
    columns = ["device", "category", "start_us", "duration_us", "step", "is_communication"]
    for device, work in KERNELS.read(trace_dir / "kernels.parquet", columns).groupby("device"):
        firsts = work.groupby("step").start_us.min().sort_values()
        steps, starts = [int(step) for step in firsts.index], list(firsts)
        if not starts or work.start_us.min() < starts[0]:
            steps, starts = [-1, *steps], [work.start_us.min(), *starts]
        edges = np.array([*starts, (work.start_us + work.duration_us).max()])
        is_kernel = work.category == "kernel"
        kinds = (is_kernel & ~work.is_communication, work.is_communication, ~is_kernel)
        for step, row in zip(steps, _split(edges, *(work[kind] for kind in kinds)), strict=True):
            yield {"device": device, "step": step if step >= 0 else None, **row}


def _cpu_steps(trace_dir: Path, info: dict[str, Any]) -> Iterator[dict[str, Any]]:
    ops = OPS.read(
        trace_dir / "ops.parquet", ["event", "parent_event", "name", "start_us", "cpu_us"]
    )
    ops = ops.rename(columns={"cpu_us": "duration_us"})
    eager = ops[ops.name.str.contains(r"^\w+::") & ~ops.name.str.contains(_NOT_COMPUTE)]
    compiled = _between_children(ops[ops.name.str.contains(_COMPILED)], ops)
    compute = pd.concat([eager[~eager.parent_event.isin(eager.event)], compiled])
    calls = COLLECTIVES.read(trace_dir / "collectives.parquet", ["start_ns", "duration_us"])
    calls = calls.assign(start_us=(calls.start_ns - info["base_time_ns"]) / 1e3)
    events = trace_dir / "events.parquet"
    in_range = [("name", ">=", "ProfilerStep#0"), ("name", "<", "ProfilerStep#:")]
    marks = pq.read_table(events, columns=["name", "start_us", "duration_us"], filters=in_range)
    steps = marks.to_pandas().sort_values("start_us")
    if steps.empty:
        steps = pd.concat([compute, calls])[["start_us", "duration_us"]]
        if steps.empty:
            return
        numbers, starts = [None], [steps.start_us.min()]
    else:
        numbers, starts = (
            list(steps.name.str.extract(r"#(\d+)")[0].astype(int)),
            list(steps.start_us),
        )
    edges = np.array([*starts, (steps.start_us + steps.duration_us).max()])
    for step, row in zip(numbers, _split(edges, compute, calls, calls[:0]), strict=True):
        yield {"device": "cpu", "step": step, **row}


def _between_children(parents: pd.DataFrame, ops: pd.DataFrame) -> pd.DataFrame:
    children = ops[ops.parent_event.isin(parents.event)]
    owner = np.concatenate([parents.event, children.parent_event.to_numpy(np.int64)])
    opens = np.concatenate([parents.start_us, children.start_us + children.duration_us])
    closes = np.concatenate([parents.start_us + parents.duration_us, children.start_us])
    start, end = (times[np.lexsort((times, owner))] for times in (opens, closes))
    return pd.DataFrame({"start_us": start, "duration_us": np.maximum(end - start, 0)})


def _split(
    edges: Floats, compute: pd.DataFrame, communication: pd.DataFrame, copies: pd.DataFrame
) -> Iterator[dict[str, float]]:
    """For each window between two edges, the time in each state. The states add up to the span."""
    origin = edges[0]  # Times since 1970 would leave no room for fractions of a microsecond.
    spans = [
        (
            start := (part.start_us - origin).to_numpy(float),
            start + part.duration_us.to_numpy(float),
        )
        for part in (compute, communication, copies)
    ]
    times = np.unique(np.concatenate([edges - origin, *(side for span in spans for side in span)]))
    computing, talking, copying = (
        np.searchsorted(np.sort(start), times[:-1], "right")
        - np.searchsorted(np.sort(end), times[:-1], "right")
        for start, end in spans
    )
    weights = {
        "span_us": np.ones(len(times) - 1),
        "compute_us": (computing > 0) & (talking == 0),
        "overlapped_communication_us": (computing > 0) & (talking > 0),
        "exposed_communication_us": (computing == 0) & (talking > 0),
        "copy_us": (computing + talking == 0) & (copying > 0),
        "idle_us": computing + talking + copying == 0,
        "compute_sum_us": computing,
        "communication_sum_us": talking,
    }
    at_edges = np.searchsorted(times, edges - origin)
    totals = {
        name: np.diff(np.concatenate([[0], np.cumsum(weight * np.diff(times))])[at_edges])
        for name, weight in weights.items()
    }
    for window in range(len(edges) - 1):
        yield {name: float(total[window]) for name, total in totals.items()}
