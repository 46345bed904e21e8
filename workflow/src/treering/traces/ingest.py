"""Turn one profiler trace into Parquet tables."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from treering.core.errors import InputError, InputWarning, Problem, StrPath
from treering.core.files import atomic_path, short_digest, write_json
from treering.core.phrases import counted
from treering.traces import link, schemas
from treering.traces.capture_keys import DEVICE_KEY, GROUPS_KEY
from treering.traces.collectives import CollectiveFinder
from treering.traces.columns import Coded, Column, Flags, Ints, Optional, open_columns
from treering.traces.inputs import Inputs, as_text, decode_inputs
from treering.traces.link import Linked, link_events, sum_upwards
from treering.traces.process_groups import ProcessGroups
from treering.traces.scan import KERNEL, LAUNCH, OP, Scan, scan_events
from treering.traces.stream import CHUNK_BYTES, EventStream

TABLES = ("events", "ops", "kernels", "collectives")
INFO_FILE = "ingested.json"


def ingest_trace(path: StrPath, out_dir: StrPath) -> None:
    """Write a PyTorch profiler trace (plain, gzip or zstd) as Parquet tables in `out_dir`.

    They are events.parquet, ops.parquet, kernels.parquet and collectives.parquet. ingested.json
    describes the trace. Damage is mended or skipped, listed there and reported as an InputWarning.
    A file that is no trace raises InputError.
    """
    for problem in ingest(path, out_dir):
        warnings.warn(str(problem), InputWarning, stacklevel=2)


def ingest(path: StrPath, out_dir: StrPath, *, chunk_bytes: int = CHUNK_BYTES) -> list[Problem]:
    trace, stream = str(path), EventStream(path, chunk_bytes)
    if Path(path).resolve() == Path(out_dir, INFO_FILE).resolve():
        raise InputError(path, "would be overwritten by its own description; name another folder")
    with ExitStack() as stack:
        # Everything gets its name only when all is written, ingested.json last.
        info_path = stack.enter_context(atomic_path(Path(out_dir, INFO_FILE)))
        paths = {n: stack.enter_context(atomic_path(Path(out_dir, f"{n}.parquet"))) for n in TABLES}
        with open_columns(schemas.EVENTS, paths["events"]) as writer:
            scan = scan_events(stream, writer, trace)
        if not scan.intervals:
            cause = "it is cut before its first" if stream.truncated else "it has no"
            raise InputError(path, f"is not a usable profiler trace: {cause} timed event")
        info = _write_linked_tables(scan, stream, paths)
        problems = list(_problems(stream, scan, info))
        document = {**info, "problems": [asdict(problem) for problem in problems]}
        write_json(document, info_path, version=schemas.INFO_VERSION)
    return problems


def _write_linked_tables(scan: Scan, stream: EventStream, paths: dict[str, Path]) -> dict[str, Any]:
    linked, inputs = link_events(scan), [decode_inputs(raw) for raw in scan.inputs]
    groups = ProcessGroups(stream.metadata("distributedInfo"))
    base = stream.metadata("baseTimeNanoseconds")
    base_time_ns = int(base) if str(base).isdecimal() and int(base) < 2**62 else 0
    found = CollectiveFinder(linked, inputs, groups, base_time_ns).find(stream.metadata(GROUPS_KEY))
    identity: dict[str, Any] = {"trace": str(stream.path), "rank": groups.rank}
    collectives = [columns for _, columns in found]
    with open_columns(schemas.COLLECTIVES, paths["collectives"]) as writer:
        names = schemas.COLLECTIVES.columns
        writer.write({name: [row.get(name) for row in collectives] for name in names} | identity)

    is_communication = np.zeros(len(scan.kept), bool)
    is_communication[[row for row, _ in found]] = True
    ops, work = np.flatnonzero(linked.role == OP), np.flatnonzero(linked.role >= KERNEL)
    has_shapes = np.zeros(len(scan.kept), bool)
    has_shapes[ops] = np.array([i.shapes is not None for i in inputs], bool)[scan.kept["key"][ops]]
    outcome = _link_outcomes(linked, work, has_shapes)
    with open_columns(schemas.OPS, paths["ops"]) as writer:
        writer.write(identity | _op_columns(linked, ops, work, inputs, is_communication))
    with open_columns(schemas.KERNELS, paths["kernels"]) as writer:
        writer.write(identity | _kernel_columns(linked, work, outcome, is_communication))

    is_kernel = linked.role[work] == KERNEL
    times = np.bincount(
        outcome[is_kernel], scan.kept["duration_us"][work][is_kernel], len(link.LINKS)
    )
    used_gpu = (linked.role == LAUNCH) | linked.named(lambda name: name.startswith("nccl:"))
    host = stream.metadata("host_name")
    return identity | {
        "world_size": groups.world_size,
        "backend": groups.backend,
        "device": _device(stream, scan, work),
        "time_kind": schemas.DEVICE_TIME if len(work) else schemas.CPU_TIME,
        "host_only": bool(used_gpu.any() and not len(work)),
        # Enough to count nodes, without a name in tables that people share.
        "host_digest": short_digest(host) if host else None,
        "truncated": stream.truncated,
        "total_events": scan.total_events + stream.skipped.count,
        "mended_events": stream.mended.count,
        "skipped_events": stream.skipped.count + scan.timeless,
        "ops": len(ops),
        "ops_with_shapes": int(has_shapes.sum()),
        "kernels": int(is_kernel.sum()),
        "collectives": len(collectives),
        "sized_collectives": sum(row["size_bytes"] is not None for row in collectives),
        "kernel_time_us": float(times.sum()),
        **{f"{name}_us": float(time) for name, time in zip(link.LINKS, times, strict=True)},
        "base_time_ns": base_time_ns,
    }


def _link_outcomes(linked: Linked, work: Ints, has_shapes: Flags) -> Ints:
    op = linked.op[work]
    return np.select(
        [linked.replayed[work], (op >= 0) & has_shapes[op], op >= 0, linked.launch[work] >= 0],
        [link.GRAPH_REPLAY, link.LINKED, link.NO_SHAPES, link.NO_OP],
        link.NO_LAUNCH,
    )


def _event_of(linked: Linked, rows: Ints) -> Optional:
    return Optional(np.where(rows >= 0, linked.scan.kept["event"][rows], -1))


def _op_columns(
    linked: Linked, ops: Ints, work: Ints, inputs: list[Inputs], is_communication: Flags
) -> dict[str, Column]:
    kept, op = linked.scan.kept, linked.op
    duration = kept["duration_us"]

    def total_by_op(rows: Ints, weights: Any) -> Any:
        owned = op[rows] >= 0
        return np.bincount(op[rows][owned], weights[owned], len(kept)).astype(np.float64)

    if len(work):
        own = total_by_op(work, duration[work])
        inclusive = sum_upwards(own, op)
    else:
        own, inclusive = np.maximum(duration - total_by_op(ops, duration[ops]), 0), duration
    communication = total_by_op(work, duration[work] * is_communication[work])
    key = kept["key"][ops]
    return {
        "event": kept["event"][ops],
        "parent_event": _event_of(linked, op[ops]),
        "name": Coded(kept["name"][ops], linked.scan.names),
        "step": Optional(linked.step[ops]),
        "time_kind": schemas.DEVICE_TIME if len(work) else schemas.CPU_TIME,
        "own_time_us": own[ops],
        "inclusive_time_us": inclusive[ops],
        "communication_us": sum_upwards(communication, op)[ops],
        "kernels": sum_upwards(total_by_op(work, np.ones(len(work))), op)[ops].astype(np.int64),
        "start_us": kept["start_us"][ops],
        "cpu_us": duration[ops],
        **{
            field: Coded(key, [as_text(each[index]) for each in inputs])
            for index, field in enumerate(Inputs._fields)
        },
    }


def _kernel_columns(
    linked: Linked, work: Ints, outcome: Ints, is_communication: Flags
) -> dict[str, Column]:
    kept, tracks = linked.scan.kept[work], linked.scan.tracks
    return {
        "event": kept["event"],
        "category": Coded(kept["track"], [track.category for track in tracks]),
        "name": Coded(kept["name"], linked.scan.names),
        "device": Coded(kept["track"], [track.pid for track in tracks]),
        "stream": Coded(kept["track"], [track.tid for track in tracks]),
        "start_us": kept["start_us"],
        "duration_us": kept["duration_us"],
        "step": Optional(linked.step[work]),
        "is_communication": is_communication[work],
        "launch_event": _event_of(linked, linked.launch[work]),
        "op_event": _event_of(linked, linked.op[work]),
        "link": Coded(outcome, link.LINKS),
    }


def _device(stream: EventStream, scan: Scan, work: Ints) -> str:
    if not len(work):
        return str(stream.metadata(DEVICE_KEY) or "CPU")
    listed = stream.metadata("deviceProperties")
    devices = [d for d in listed if isinstance(d, dict)] if isinstance(listed, list) else []
    used = {scan.tracks[track].pid for track in np.unique(scan.kept["track"][work])}
    devices = [device for device in devices if str(device.get("id")) in used] or devices
    return " + ".join(sorted({str(d["name"]) for d in devices if d.get("name")})) or "unknown"


def _problems(stream: EventStream, scan: Scan, info: dict[str, Any]) -> Iterator[Problem]:
    file = str(stream.path)
    if stream.truncated:
        cause = f" ({stream.damage})" if stream.damage else ""
        events = counted(scan.total_events, "whole event")
        yield Problem(file, None, f"the trace is truncated{cause}; it yields {events}")
    elif stream.damage:
        yield Problem(file, None, f"{stream.damage}, so its events may be wrong")
    for tally, outcome in ((stream.mended, "mended"), (stream.skipped, "skipped")):
        if tally.count:
            events = counted(tally.count, "invalid event")
            yield Problem(
                file, stream.line_at(tally.first_offset), f"{outcome} {events}, the first here"
            )
    if scan.timeless:
        yield Problem(file, None, f"skipped {counted(scan.timeless, 'event')} without ts or dur")
    if scan.negative:
        yield Problem(file, None, f"set {counted(scan.negative, 'negative duration')} to 0")
    if info["host_only"]:
        cause = (
            "the job used a GPU, but the trace has no kernel, so its times are those of launching "
            "and feed no estimator; profile with ProfilerActivity.CUDA"
        )
        yield Problem(file, None, cause)
