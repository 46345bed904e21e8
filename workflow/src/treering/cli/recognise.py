"""Tell what a file is from what it holds."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from treering.core.errors import InputError
from treering.core.streams import LogLines, detect_encoding, open_unpacked
from treering.sweeps.read import read_runs
from treering.traces.stream import EventStream

_HEAD_BYTES = 1 << 20
_LINES_SEARCHED = 2_000_000
_PROCESS = re.compile(r"([\w.-]+:\d+):\d+ \[\d+\] NCCL INFO ")


@dataclass(frozen=True, slots=True)
class Recognised:
    path: str
    is_trace: bool = False
    is_graph: bool = False
    devices: frozenset[str] = frozenset()  # Of the nccl-tests runs in it.
    is_debug_log: bool = False
    is_one_process: bool = False  # Then it is one of the files of a job, not a job.
    refusal: str | None = None


def recognise(path: str) -> Recognised:
    try:
        with open_unpacked(path) as stream:
            data = stream.read(_HEAD_BYTES)
        head = data.decode(detect_encoding(data), errors="replace").lstrip()
        if head.startswith(("{", "[")) and re.search(r'"traceEvents"|"CPU functions"', head):
            return Recognised(path, is_trace=True)
        if (
            head.startswith("{")
            and '"format_version"' in head
            and '"nodes"' in head
            and '"op"' in head
        ):
            return Recognised(path, is_graph=True)
        return _recognise_log(path, is_json=head.startswith("{") and '"nthreads"' in head)
    except InputError as error:
        return Recognised(path, refusal=error.cause)


def _recognise_log(path: str, *, is_json: bool) -> Recognised:
    has_table, has_wiring, processes, ranks = is_json, False, set(), set()
    for number, line in LogLines(path):
        has_table = has_table or "nThread " in line or "(elements)" in line
        if "NCCL INFO" in line and ("Trees [" in line or " - Init " in line):
            has_wiring = True
            processes.update(_PROCESS.findall(line))
            ranks.update(re.findall(r" cudaDev (\d+)", line))
        if number > _LINES_SEARCHED:
            break
    if not has_table and not has_wiring:
        return Recognised(path, refusal="is no nccl-tests log, NCCL debug log, trace or graph")
    runs = read_runs(path) if has_table else []
    devices = {run.device_name for run in runs}
    return Recognised(
        path,
        devices=frozenset(devices - {"unknown"} or devices),
        is_debug_log=has_wiring,
        is_one_process=len(processes) == 1 and len(ranks) <= 1 and not has_table,
    )


class TracePeek(NamedTuple):
    world_size: int
    can_be_priced: bool  # It has ops with shapes, or collectives with sizes.


@cache
def peek_trace(path: str) -> TracePeek:
    """Reads on only until it knows that an estimator could use the trace."""
    stream, has_shapes, has_sizes = EventStream(path), False, False
    try:
        for events in stream:
            has_shapes = any(e.args and e.args.dims and e.name.startswith("aten::") for e in events)
            has_sizes = any(e.args and e.args.collective and e.cat == "kernel" for e in events)
            if has_shapes or has_sizes:
                break
    except InputError:
        pass  # The run reports it with the other problems.
    info = stream.metadata("distributedInfo")
    size = info.get("world_size") if isinstance(info, dict) else None
    return TracePeek(size if isinstance(size, int) else 1, has_shapes or has_sizes)
