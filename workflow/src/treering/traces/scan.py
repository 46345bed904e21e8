"""One pass over a trace: write every interval out, and keep only what linking needs."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from struct import pack
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, structs
from numpy.typing import NDArray

from treering.traces.columns import ROW_GROUP, Coded, ColumnWriter
from treering.traces.events import NO_ARGS, Args, Event
from treering.traces.stream import EventStream

_CATEGORIES = {
    "Kernel": "kernel",
    "Operator": "cpu_op",
    "Runtime": "cuda_runtime",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
}
OP, ANNOTATION, LAUNCH, KERNEL, COPY, OTHER = range(6)
_ROLES = {
    "cpu_op": OP,
    "user_annotation": ANNOTATION,
    "cuda_runtime": LAUNCH,
    "cuda_driver": LAUNCH,
    "kernel": KERNEL,
    "gpu_memcpy": COPY,
    "gpu_memset": COPY,
}
_KEPT = np.dtype(
    [
        ("event", "i8"),
        ("start_us", "f8"),
        ("duration_us", "f8"),
        ("key", "i8"),  # For host events their inputs; for the others their correlation.
        ("external_id", "i8"),
        ("track", "i4"),
        ("name", "i4"),
    ]
)
_NO_RAW = Raw()
_LARGEST_ID = 2**63 - 1

RawInputs = tuple[bytes, bytes, bytes, bytes]  # Dims, types, strides and scalars, as JSON.


class Track(NamedTuple):
    category: str
    pid: str
    tid: str
    role: int


@dataclass(slots=True)
class Scan:
    """The ops, annotations, launches and device work of a trace, in file order."""

    kept: NDArray[np.void]
    tracks: list[Track]
    names: list[str]
    inputs: list[RawInputs]
    comms: dict[int, Args] = field(default_factory=dict)  # By event, where it names a collective.
    total_events: int = 0
    intervals: int = 0
    timeless: int = 0
    negative: int = 0


def scan_events(stream: EventStream, writer: ColumnWriter, trace: str) -> Scan:
    scanner = _Scanner(writer, trace)
    pending: list[Event] = []
    for events in stream:
        scanner.scan.total_events += len(events)
        pending += [event for event in events if event.ph == "X"]
        if len(pending) >= 512:  # Around damage, events come one at a time.
            scanner.add(pending)
            pending = []
    scanner.add(pending)
    return scanner.finish()


def _codes() -> defaultdict[Any, int]:
    return defaultdict(count().__next__)


def _packed(values: list[Any], code: str) -> NDArray[Any]:
    """The quickest way from a list to an array."""
    return np.frombuffer(pack(f"{len(values)}{code}", *values), code)


class _Scanner:
    def __init__(self, writer: ColumnWriter, trace: str) -> None:
        self.writer = writer
        self.trace = trace
        self.scan = Scan(np.empty(0, _KEPT), [], [], [])
        self.track_codes, self.input_codes, self.kept_name_codes = _codes(), _codes(), _codes()
        # Python frames have names without end, so these codes last for one row group.
        self.name_codes = _codes()
        self.roles = np.empty(0, np.int8)
        self.unwritten: list[tuple[NDArray[Any], ...]] = []
        self.written = 0
        self.kept: list[NDArray[np.void]] = []

    def add(self, events: list[Event]) -> None:
        start = _packed([event.ts for event in events], "d")
        duration = _packed([event.dur for event in events], "d")
        if not (timed := np.isfinite(start + duration)).all():
            self.scan.timeless += int((~timed).sum())
            events = [event for event, is_timed in zip(events, timed, strict=True) if is_timed]
            start, duration = start[timed], duration[timed]
        if (negative := duration < 0).any():
            self.scan.negative += int(negative.sum())
            duration = np.maximum(duration, 0)
        track_codes, name_codes = self.track_codes, self.name_codes
        track = _packed([track_codes[e.cat, e.pid, e.tid] for e in events], "i")
        name = _packed([name_codes[event.name] for event in events], "i")
        if len(track_codes) > len(self.roles):
            self._learn_tracks()
        role = self.roles[track]
        if len(rows := np.flatnonzero(role != OTHER)):
            kept = np.empty(len(rows), _KEPT)
            kept["event"], kept["track"] = rows + self.scan.intervals, track[rows]
            kept["start_us"], kept["duration_us"] = start[rows], duration[rows]
            self._read_args(kept, [events[row] for row in rows.tolist()], role[rows].tolist())
            self.kept.append(kept)
        self.unwritten.append((track, name, start, duration))
        self.scan.intervals += len(events)
        if self.scan.intervals - self.written >= ROW_GROUP:
            self._flush()

    def _read_args(self, kept: NDArray[np.void], events: list[Event], roles: list[int]) -> None:
        all_args = [event.args or NO_ARGS for event in events]
        names, inputs = self.kept_name_codes, self.input_codes
        kept["name"] = _packed([names[event.name] for event in events], "i")
        keys = [
            inputs[bytes(a.dims or a.dims_2021), bytes(a.types), bytes(a.strides), bytes(a.scalars)]
            if role <= ANNOTATION
            else a.correlation & _LARGEST_ID
            for a, role in zip(all_args, roles, strict=True)
        ]
        kept["key"] = _packed(keys, "q")
        ids = [(args.external_id or args.external_id_2021) & _LARGEST_ID for args in all_args]
        kept["external_id"] = _packed(ids, "q")
        for row in [row for row, args in enumerate(all_args) if args.collective is not None]:
            # A Raw would keep its whole chunk of the file alive.
            raw = dict.fromkeys(("dims", "types", "strides", "scalars", "dims_2021"), _NO_RAW)
            self.scan.comms[int(kept["event"][row])] = structs.replace(all_args[row], **raw)

    def _learn_tracks(self) -> None:
        tracks = self.scan.tracks
        for category, pid, tid in list(self.track_codes)[len(tracks) :]:
            if not category and pid == "CPU functions":  # The profiler before Kineto.
                category = "cpu_op"
            category = _CATEGORIES.get(category, category)
            stream = str(tid).removeprefix("stream ")
            tracks.append(Track(category, str(pid), stream, _ROLES.get(category, OTHER)))
        self.roles = np.array([track.role for track in tracks], np.int8)

    def _flush(self) -> None:
        track, name, start, duration = map(np.concatenate, zip(*self.unwritten, strict=True))
        tracks = self.scan.tracks
        self.writer.write(
            {
                "trace": self.trace,
                "event": np.arange(self.written, self.scan.intervals),
                "category": Coded(track, [each.category or None for each in tracks]),
                "name": Coded(name, list(self.name_codes)),
                "pid": Coded(track, [each.pid for each in tracks]),
                "tid": Coded(track, [each.tid for each in tracks]),
                "start_us": start,
                "duration_us": duration,
            }
        )
        self.unwritten, self.written, self.name_codes = [], self.scan.intervals, _codes()

    def finish(self) -> Scan:
        if self.scan.intervals > self.written:
            self._flush()
        self.scan.kept = np.concatenate([self.scan.kept, *self.kept])
        self.scan.names, self.scan.inputs = list(self.kept_name_codes), list(self.input_codes)
        return self.scan


NO_CORRELATION = -1 & _LARGEST_ID
