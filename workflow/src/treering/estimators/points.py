"""The measured points that an estimator stands on, from sweeps and from traces."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from treering.core.groups import parse_group
from treering.core.tables import groups_of, rows_of
from treering.core.vocabulary import DEFAULT, DTYPE_BYTES
from treering.estimators.op_model import call_to_cells
from treering.estimators.schemas import COLLECTIVE_POINTS, OP_POINTS
from treering.ops.calls import FREE_OPS, OpCall, Shape, Tensor, op_call
from treering.sweeps.labels import candidate_names
from treering.sweeps.schemas import CANDIDATE
from treering.traces import inputs
from treering.traces.columns import Flags
from treering.traces.link import sum_upwards
from treering.traces.schemas import ARRIVALS, COLLECTIVES, CPU_TIME, INSTANCES, OPS, TRACES

_PLACE = ["collective", "world_size", "nodes", "backend", "device", "origin"]
_OP_NAME = re.compile(r"(?!c10d|_c10d|symm_mem|profiler::)\w+::\w+")
_BOOLEANS = {"False": "0", "True": "1"}
_WHOLE_NUMBER = re.compile(r"-?\d+|False|True")
_MOST_SAMPLES_PER_FILE = 512
_FEW_SAMPLES_FACTOR = 1.15  # The interval of an op that ran too rarely to show its own.


def sweep_points(summaries: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """What a job gets: the unforced run where there is one, else the best at each size."""
    if not summaries:
        return COLLECTIVE_POINTS.from_rows([])
    summary = pd.concat(
        [table.assign(source=f"sweep {name}") for name, table in summaries.items()],
        ignore_index=True,
    )
    rows = []
    for _, own in groups_of(summary, _PLACE):
        own = own[own["mode"].isna()] if own["mode"].isna().any() else own
        unforced = (own.algorithm == DEFAULT) & (own.protocol == DEFAULT)
        unforced &= own.channels.isna() & own.variant.isna()
        if unforced.any():
            own = own[unforced]
        else:
            own = own.loc[own.groupby(["dtype", "size_bytes"]).median_time_us.idxmin()]
        for row in rows_of(own):
            blank = dict.fromkeys(CANDIDATE) | {"algorithm": DEFAULT, "protocol": DEFAULT}
            rows.append(
                {
                    **row,
                    "time_us": row["median_time_us"],
                    "scatter_percent": row["cycle_cv_percent"],
                    "includes_waiting": False,
                    "algorithm": candidate_names([row, blank])[0],
                }
            )
    return COLLECTIVE_POINTS.from_rows(rows)


def trace_points(name: str, trace_dir: Path, ranks_per_node: int | None) -> pd.DataFrame:
    """Transfer times where ranks were matched. Elsewhere a low quantile, marked as a bound."""
    traces, instances = (
        TRACES.read(trace_dir / "traces.csv"),
        INSTANCES.read(trace_dir / "instances.parquet"),
    )
    calls, arrivals = (
        COLLECTIVES.read(trace_dir / "collectives"),
        ARRIVALS.read(trace_dir / "arrivals.parquet"),
    )
    matched = pd.MultiIndex.from_frame(calls[["trace", "event"]]).isin(
        pd.MultiIndex.from_frame(arrivals[["trace", "event"]])
    )
    lone = calls[~matched].assign(time_us=calls.duration_us, includes_waiting=True)
    even = instances[instances.even]
    paired = even.assign(time_us=even.transfer_us, includes_waiting=~even.complete)
    keys = ["collective", "group", "group_size", "size_bytes", "includes_waiting", "backend"]
    samples = pd.concat([frame[[*keys, "time_us"]] for frame in (paired, lone)], ignore_index=True)
    usable = samples.collective.notna() & (samples.group_size > 1) & (samples.size_bytes > 0)
    # The scheduler asks about the library's collectives, so custom kernels must not answer.
    # Nor must gloo in a job on NCCL, where it only carries bookkeeping.
    on_nccl = traces.backend.str.contains("nccl").any() or (calls.backend != "gloo").any()
    library = "nccl" if on_nccl or traces.host_only.any() else "gloo"
    usable &= (samples.backend == library) & (samples.time_us > 0)
    samples = samples[usable.fillna(False)]
    hosts = {row["rank"]: row["host_digest"] for row in rows_of(traces) if row["host_digest"]}
    rows = []
    for key, own in groups_of(samples, keys):
        times, is_pair = own.time_us.to_numpy(), key["collective"] == "send_recv"
        middle = float(np.quantile(times, 0.1 if key["includes_waiting"] else 0.5))
        rows.append(
            {
                **key,
                "world_size": 2 if is_pair else key["group_size"],
                "nodes": None if is_pair else count_nodes(key["group"], ranks_per_node, hosts),
                "group": None if is_pair else key["group"],
                "time_us": middle,
                "samples": len(times),
                "scatter_percent": 148 * float(np.median(np.abs(np.log(times / middle)))),
                "source": f"trace {name}",
                "device": traces.device.mode()[0],
                "origin": traces.origin[0],
            }
        )
    return COLLECTIVE_POINTS.from_rows(rows)


def count_nodes(
    group: str | None, ranks_per_node: int | None, hosts: Mapping[int, str]
) -> int | None:
    ranks = parse_group(group) if group else []
    if ranks and ranks_per_node:
        return len({rank // ranks_per_node for rank in ranks})
    return len({hosts[rank] for rank in ranks}) if ranks and hosts.keys() >= set(ranks) else None


def op_points(name: str, trace_dir: Path) -> pd.DataFrame:
    traces = {row["trace"]: row for row in rows_of(TRACES.read(trace_dir / "traces.csv"))}
    times: dict[tuple[OpCall, str, str, str], list[float]] = defaultdict(list)
    for path in sorted((trace_dir / "ops").glob("*.parquet")):
        for row in _times_by_inputs(path):
            trace = traces[row["trace"]]
            if not trace["host_only"] and (call := call_from_trace(row)):
                own = row["inclusive_time_us_list"]
                key = (call, trace["time_kind"], trace["device"], trace["origin"])
                times[key] += own[:: -(-len(own) // _MOST_SAMPLES_PER_FILE)]
    rows = [
        {
            **op_point(call, own),
            "time_kind": kind,
            "source": f"trace {name}",
            "device": device,
            "origin": origin,
        }
        for (call, kind, device, origin), own in times.items()
    ]
    return OP_POINTS.from_rows(rows)


def op_point(call: OpCall, times_us: Sequence[float]) -> dict[str, Any]:
    low, middle, high = (float(time) for time in np.quantile(times_us, [0.05, 0.5, 0.95]))
    if len(times_us) < 10:
        low, high = min(low, middle / _FEW_SAMPLES_FACTOR), max(high, middle * _FEW_SAMPLES_FACTOR)
    times = {"time_us": middle, "low_us": low, "high_us": high}
    return {**call_to_cells(call), **times, "samples": len(times_us)}


def _times_by_inputs(path: Path) -> Iterator[dict[str, Any]]:
    keys = ["trace", "name", "shapes", "dtypes", "strides", "scalars"]
    times = ["time_kind", "inclusive_time_us", "communication_us"]
    table = OPS.read_arrow(path, [*keys, *times, "event", "parent_event"])
    table = table.filter(~_intercepted(table))
    works = (pc.field("inclusive_time_us") > 0) & (pc.field("communication_us") == 0)
    groups = table.filter(works & pc.field("shapes").is_valid()).group_by(keys, use_threads=False)
    yield from groups.aggregate([("inclusive_time_us", "list")]).to_pylist()


def _intercepted(ops: pa.Table) -> Flags:
    """Ops whose shapes are not those of the work that was timed.

    A DTensor's op shows global shapes, around the op that ran on its shard. Inside a dispatch mode,
    as while compiling, tensors may be fake: that launches no kernel, but it does take CPU time.
    """
    is_mode, is_subclass = (
        pc.equal(ops["name"], name).to_numpy() for name in ("PythonDispatchMode", "PythonSubclass")
    )
    above = ops["parent_event"].fill_null(-1).to_numpy()
    parent = np.where(above >= 0, np.searchsorted(ops["event"].to_numpy(), above), -1)
    around = sum_upwards((is_mode | is_subclass).astype(float), parent) > 0
    inside = is_mode & pc.equal(ops["time_kind"], CPU_TIME).to_numpy()
    while (more := ~inside & (parent >= 0) & inside[parent]).any():
        inside |= more
    return np.asarray(around | inside)


def call_from_trace(row: Mapping[str, Any]) -> OpCall | None:
    """None for what a graph never holds, and for inputs that the trace does not spell out."""
    if not _OP_NAME.fullmatch(row["name"]) or row["name"] in FREE_OPS:
        return None
    shapes, kinds, strides, scalars = (
        json.loads(row[column] or "null") for column in ("shapes", "dtypes", "strides", "scalars")
    )
    tensors: list[Tensor] = []
    try:
        for index, (shape, kind) in enumerate(zip(shapes, kinds, strict=True)):
            stride = strides[index] if strides else None
            if kind in DTYPE_BYTES:
                tensors.append(
                    Tensor(_ints(shape), None if stride is None else _ints(stride), kind)
                )
            elif kind == inputs.TENSOR_LIST and shape:
                own = stride if stride and len(stride) == len(shape) else None
                tensors += [
                    Tensor(_ints(s), own and _ints(own[i]), "") for i, s in enumerate(shape)
                ]
            elif kind in (inputs.TENSOR_LIST, inputs.UNKNOWN_DTYPE):
                return None
        lists = (
            [scalars[i] for i, k in enumerate(kinds) if k == inputs.SCALAR_LIST]
            if scalars
            else None
        )
        numbers = [
            (index, int(_BOOLEANS.get(text, text)))
            for index, (text, kind) in enumerate(zip(map(str, scalars or []), kinds, strict=False))
            if kind == inputs.SCALAR and _WHOLE_NUMBER.fullmatch(text)
        ]
    except (IndexError, TypeError, ValueError):
        return None
    options = None if lists is None else [_ints(re.findall(r"-?\d+", str(text))) for text in lists]
    return op_call(row["name"], tensors, options, scalars=numbers)


def _ints(values: Sequence[Any]) -> Shape:
    return tuple(map(int, values))
