"""Tie device work to its launch, the launch to the op around it, and each op to its parent."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treering.traces.columns import Flags, Ints
from treering.traces.scan import ANNOTATION, COPY, KERNEL, LAUNCH, NO_CORRELATION, OP, Scan

LINKS = ("linked", "no_shapes", "graph_replay", "no_op", "no_launch")
LINKED, NO_SHAPES, GRAPH_REPLAY, NO_OP, NO_LAUNCH = range(len(LINKS))
_STEP = re.compile(r"ProfilerStep#(\d{1,18})$")


@dataclass(frozen=True, slots=True)
class Linked:
    """Arrays over the rows of `scan.kept`, whose values are rows too, or -1 for none."""

    scan: Scan
    role: NDArray[np.int8]
    thread: Ints
    start_ns: Ints
    parent: Ints  # The op or annotation around a host event.
    op: Ints  # The innermost op around a host event, or the op that owns device work.
    launch: Ints
    step: Ints
    replayed: Flags

    def named(self, test: Callable[[str], Any]) -> Flags:
        return names_that(self.scan, test)

    def name(self, row: int) -> str:
        return self.scan.names[int(self.scan.kept["name"][row])]

    def ancestors(self, row: int) -> list[int]:
        """The host events around a row, innermost first. Device work starts at its launch."""
        if self.role[row] in (KERNEL, COPY):
            launch = self.launch[row]
            above = self.parent[launch] if launch >= 0 else -1
            above = above if above >= 0 else self.op[row]
        else:
            above = self.parent[row]
        rows = []
        while above >= 0:
            rows.append(int(above))
            above = self.parent[above]
        return rows


def names_that(scan: Scan, test: Callable[[str], Any]) -> Flags:
    return np.asarray(np.array([bool(test(name)) for name in scan.names], bool)[scan.kept["name"]])


def to_ns(time_us: NDArray[np.float64]) -> Ints:
    """In two parts, because a double cannot hold nanoseconds since 1970."""
    whole = np.floor(np.clip(time_us, -4e15, 4e15))
    fraction = np.rint(np.clip(time_us - whole, 0, 1) * 1000)
    return whole.astype(np.int64) * 1000 + fraction.astype(np.int64)


def link_events(scan: Scan) -> Linked:
    kept = scan.kept
    threads: dict[tuple[str, str], int] = {}
    by_track = [threads.setdefault((t.pid, t.tid), len(threads)) for t in scan.tracks]
    thread = np.array(by_track, np.int64)[kept["track"]]
    role = np.array([track.role for track in scan.tracks], np.int8)[kept["track"]]
    start_ns, duration_ns = to_ns(kept["start_us"]), to_ns(kept["duration_us"])
    is_step = names_that(scan, _STEP.match) & (role <= ANNOTATION)
    role[is_step] = ANNOTATION  # In 2021 steps were ops.
    parent = _nest(role, thread, start_ns, duration_ns)
    op = _nearest_op(parent, role)

    work, launches = np.flatnonzero(role >= KERNEL), np.flatnonzero(role == LAUNCH)
    launch = np.full(len(kept), -1)
    launch[work] = _join(kept["key"][work], kept["key"][launches], launches, NO_CORRELATION)
    launched = work[launch[work] >= 0]
    op[launched] = op[launch[launched]]
    # In 2022 and 2023 a kernel's external id was its correlation, and named no op.
    if not np.array_equal(kept["external_id"][work], kept["key"][work]):
        orphans, ops = work[op[work] < 0], np.flatnonzero(role == OP)
        orphans = orphans[kept["external_id"][orphans] != kept["key"][orphans]]
        op[orphans] = _join(kept["external_id"][orphans], kept["external_id"][ops], ops, 0)
    replayed = np.zeros(len(kept), bool)
    replayed[launched] = names_that(scan, lambda name: "GraphLaunch" in name)[launch[launched]]
    op[replayed] = -1  # Whatever op surrounds a replay is only its wrapper.

    step = _steps(scan, np.flatnonzero(is_step), start_ns, duration_ns)
    issuer = np.where(launch[work] >= 0, launch[work], op[work])
    step[work] = np.where(issuer >= 0, step[issuer], -1)
    return Linked(scan, role, thread, start_ns, parent, op, launch, step, replayed)


def _nest(role: NDArray[np.int8], thread: Ints, start_ns: Ints, duration_ns: Ints) -> Ints:
    """For each host event, the innermost op or annotation on its thread that contains it."""
    rows = np.flatnonzero(role <= LAUNCH)
    is_launch = role[rows] == LAUNCH
    rows = rows[np.lexsort((-duration_ns[rows], is_launch, start_ns[rows], thread[rows]))]
    start, duration, is_launch = start_ns[rows], duration_ns[rows], role[rows] == LAUNCH
    # Rounding blurs the ends of intervals, so an op counts as inside another if its middle is.
    must_reach = start + np.where(is_launch, np.minimum(duration, 1), (duration + 1) // 2)
    end = np.where(is_launch, np.iinfo(np.int64).min, start + duration)
    above = np.arange(-1, len(rows) - 1)
    above[1:][thread[rows][1:] != thread[rows][:-1]] = -1
    # Whatever lies between an event and its candidate ends too early, so pointers can jump.
    unsettled = np.flatnonzero(above >= 0)
    while len(unsettled):
        unsettled = unsettled[end[above[unsettled]] < must_reach[unsettled]]
        above[unsettled] = above[above[unsettled]]
        unsettled = unsettled[above[unsettled] >= 0]
    parent = np.full(len(role), -1)
    parent[rows] = np.where(above >= 0, rows[above], -1)
    return parent


def _nearest_op(parent: Ints, role: NDArray[np.int8]) -> Ints:
    op = parent.copy()
    while len(rows := np.flatnonzero((op >= 0) & (role[op] != OP))):
        op[rows] = op[op[rows]]
    return op


def _join(wanted: Ints, keys: Ints, rows: Ints, absent: int) -> Ints:
    """For each wanted key the first of `rows` that has it."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where((keys[found] == wanted) & (wanted != absent), rows[found], -1)


def _steps(scan: Scan, steps: Ints, start_ns: Ints, duration_ns: Ints) -> Ints:
    """The step in which each event starts, on whichever thread."""
    if not len(steps):
        return np.full(len(start_ns), -1)
    steps = steps[np.argsort(start_ns[steps], kind="stable")]
    numbers = np.array([int(scan.names[name].split("#")[1]) for name in scan.kept["name"][steps]])
    index = np.searchsorted(start_ns[steps], start_ns, side="right") - 1
    inside = (index >= 0) & (start_ns <= (start_ns + duration_ns)[steps][index])
    return np.where(inside, numbers[index], -1)


def sum_upwards(own: NDArray[np.float64], parent: Ints) -> NDArray[np.float64]:
    """Each row's value plus those of all rows below it."""
    total, rows = own.copy(), np.flatnonzero((own != 0) & (parent >= 0))
    carried = own[rows]
    while len(rows):
        rows, position = np.unique(parent[rows], return_inverse=True)
        carried = np.bincount(position, carried).astype(np.float64)
        total[rows] += carried
        rows, carried = rows[parent[rows] >= 0], carried[parent[rows] >= 0]
    return total
