"""Rank a job's ops by their shapes, with the work of each and the rate that it reached."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from treering.core.tables import rows_of
from treering.hardware.gpus import Gpu
from treering.hardware.peaks import Precision
from treering.ops.work import Family
from treering.traces.kernel_families import PRODUCT_FAMILIES, uses_tf32
from treering.traces.link import NO_ROW, sum_upwards
from treering.traces.op_tree import OpTree
from treering.traces.recording import Recording, flag_texts, rows_of_events
from treering.traces.roofline import device_peaks, precision_of, share_of_peak
from treering.traces.schemas import OP_SHAPES, TimeKind

_MAX_COUNT = 2**63 - 1  # More FLOPs or bytes come from a damaged shape, and do not fit the table.
_HOST_COPIES = ("HtoD", "DtoH", "PtoP", "HostToDevice", "DeviceToHost")


class OpKey(NamedTuple):
    """What the calls in one row of the table have in common."""

    name: str
    family: Family
    shapes: str | None
    dtypes: str | None
    flops: int | None
    bytes: int | None
    precision: Precision | None
    phase: str
    time_kind: str
    device: str


class OpTotal(NamedTuple):
    key: OpKey
    calls: int
    time_us: float
    in_steps_us: float
    is_rated: bool  # Whether its time is that of its work, in the GPU's own memory.


def sum_ops(recording: Recording, tree: OpTree) -> Iterator[OpTotal]:
    """Sum the time of one trace's ops, for each distinct call and phase."""
    pieces = _kernel_pieces(recording, tree) if recording.has_kernels else _cpu_pieces(recording)
    pieces["owner"] = tree.owner[pieces.op]
    calls = pieces.groupby(["owner", "is_communication"], as_index=False).sum()
    owned_us = np.bincount(calls.owner, calls.time_us, len(tree.ops))
    inclusive_us = sum_upwards(np.bincount(pieces.op, pieces.time_us, len(tree.ops)), tree.parent)
    calls = calls.assign(
        call=tree.call_number.to_numpy()[calls.owner],
        phase=tree.phases()[calls.owner.to_numpy()],
        inside_us=(inclusive_us - owned_us)[calls.owner],
    )
    totals = calls.groupby(
        ["call", "phase", "is_communication"], observed=True, as_index=False
    ).agg(
        row=("owner", "first"),
        calls=("owner", "size"),
        **{name: (name, "sum") for name in ("time_us", "in_steps_us", "inside_us")},
        **{name: (name, "any") for name in ("uses_tf32", "leaves_gpu")},
    )
    texts = rows_of(tree.ops.loc[totals.row, ["name", "shapes", "dtypes"]].astype(object))
    for total, text in zip(rows_of(totals), texts, strict=True):
        yield OpTotal(
            key=_key(recording, tree, total | text),
            calls=total["calls"],
            time_us=total["time_us"],
            in_steps_us=total["in_steps_us"],
            is_rated=total["inside_us"] <= total["time_us"] and not total["leaves_gpu"],
        )


def _kernel_pieces(recording: Recording, tree: OpTree) -> pd.DataFrame:
    """A row for each kernel that has an op."""
    kernels = recording.kernels
    pieces = pd.DataFrame(
        {
            "op": rows_of_events(tree.ops, kernels.op_event),
            "is_communication": kernels.is_communication,
            "time_us": kernels.duration_us,
            "in_steps_us": kernels.duration_us * recording.in_steps(kernels),
            "uses_tf32": flag_texts(kernels.name, uses_tf32),
            "leaves_gpu": flag_texts(kernels.name, _is_host_copy),
        }
    )
    return pieces[pieces.op != NO_ROW].copy()


def _is_host_copy(name: str) -> bool:
    return name.startswith(("Memcpy", "Copy")) and any(kind in name for kind in _HOST_COPIES)


def _cpu_pieces(recording: Recording) -> pd.DataFrame:
    """A row for each op, with the time outside the ops that it called."""
    ops = recording.ops
    return pd.DataFrame(
        {
            "op": np.arange(len(ops)),
            "is_communication": False,
            "time_us": ops.own_time_us,
            "in_steps_us": ops.own_time_us * recording.in_steps(ops),
            "uses_tf32": False,
            "leaves_gpu": False,
        }
    )


def _key(recording: Recording, tree: OpTree, total: Mapping[str, Any]) -> OpKey:
    call, work = tree.describe(total["row"])
    if total["is_communication"]:
        work = work._replace(family=Family.COMMUNICATION, flops=0, size_bytes=None)
    precision = None
    if call and work.flops and recording.has_kernels:
        precision = precision_of(call, uses_tf32=total["uses_tf32"])
    has_shapes = not tree.is_dispatch[total["row"]]
    return OpKey(
        name=total["name"],
        family=work.family,
        shapes=total["shapes"] if has_shapes else None,
        dtypes=total["dtypes"] if has_shapes else None,
        flops=_plausible(work.flops),
        bytes=_plausible(work.size_bytes),
        precision=precision,
        phase=total["phase"],
        time_kind=recording.info["time_kind"],
        device=recording.info["device"],
    )


def _plausible(count: int | None) -> int | None:
    return count if count is not None and 0 <= count <= _MAX_COUNT else None


def rank_op_shapes(
    totals: Iterable[OpTotal], step_counts: Mapping[str, int], stated_gpu: Gpu | None = None
) -> pd.DataFrame:
    """Join the totals of all ranks. `step_counts` has their number of steps, by kind of time."""
    joined: dict[OpKey, OpTotal] = {}
    for total in totals:
        if earlier := joined.get(total.key):
            total = OpTotal(
                key=total.key,
                calls=earlier.calls + total.calls,
                time_us=earlier.time_us + total.time_us,
                in_steps_us=earlier.in_steps_us + total.in_steps_us,
                is_rated=earlier.is_rated and total.is_rated,
            )
        joined[total.key] = total
    ordered = sorted(joined.values(), key=lambda total: -total.time_us)
    return OP_SHAPES.from_rows(_row(total, step_counts, stated_gpu) for total in ordered)


def _row(total: OpTotal, step_counts: Mapping[str, int], stated_gpu: Gpu | None) -> dict[str, Any]:
    key = total.key
    row = key._asdict() | {"calls": total.calls, "time_us": total.time_us}
    if steps := step_counts.get(key.time_kind):
        row["per_step_us"] = total.in_steps_us / steps
    if not total.is_rated or not total.time_us:
        return row
    call_us = total.time_us / total.calls
    tflops = row["tflops"] = key.flops / call_us / 1e6 if key.flops else None
    GBs = row["GBs"] = key.bytes / call_us / 1e3 if key.bytes else None
    lacks_flops = key.family in PRODUCT_FAMILIES and key.flops is None
    peaks = device_peaks(key.device, stated_gpu) if key.time_kind == TimeKind.DEVICE else None
    if peaks is None or lacks_flops:
        return row
    precision = key.precision
    # Not every kernel that uses TF32 says so in its name.
    may_be_tf32 = precision is Precision.FP32 and Precision.TF32 in peaks.tflops
    if may_be_tf32 and tflops and tflops > peaks.tflops[Precision.FP32]:
        precision = row["precision"] = Precision.TF32
    row["percent_of_peak"], row["bound"] = share_of_peak(peaks, precision, tflops, GBs)
    return row
