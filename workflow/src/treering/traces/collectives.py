"""Find a trace's collectives: NCCL and symmetric-memory kernels, and gloo's ranges."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from treering.ops.collectives import BARRIER, WAIT, collective_kind
from treering.traces import calls
from treering.traces.calls import Call
from treering.traces.inputs import Inputs
from treering.traces.link import Linked
from treering.traces.process_groups import Group, ProcessGroups
from treering.traces.scan import ANNOTATION, KERNEL, LAUNCH, OP
from treering.traces.schemas import CPU_TIME, DEVICE_TIME

_LIBRARY_KERNEL = re.compile(r"nccl|rccl|^mscclKernel", re.IGNORECASE)
# These name their collective, which matters when a graph replay hides their op.
# Inductor's kernels do not: they are named after the ops next to them.
_CUSTOM_ALL_REDUCE = re.compile(
    r"(?!triton_).*(?:(?:multimem|one_shot|two_shot)_all_reduce|cross_device_reduce)"
)
_TRANSFERS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
_MOST_UNPAIRED_CALLS = 512

Found = tuple[int, int, str, Call]  # The row, the row that issued it, the backend, the call.


class CollectiveFinder:
    def __init__(
        self, linked: Linked, inputs: list[Inputs], groups: ProcessGroups, base_time_ns: int
    ) -> None:
        self.linked = linked
        self.kept = linked.scan.kept
        self.inputs = inputs
        self.groups = groups
        self.base_time_ns = base_time_ns
        rows = np.searchsorted(self.kept["event"], list(linked.scan.comms)).tolist()
        self.args = dict(zip(rows, linked.scan.comms.values(), strict=True))

    def find(self, group_marks: Any) -> list[tuple[int, dict[str, Any]]]:
        """The row of each collective and its columns, in order of start."""
        found = [*self._on_device(), *self._on_gloo(group_marks)]
        world = self.groups.world_size
        subgroups_seen = any(
            ((call.group and call.group.group_size) or call.implied_group_size or world) != world
            for *_, call in found
        )
        found.sort(key=lambda item: self.linked.start_ns[item[0]])
        return [(item[0], self._columns(item, subgroups_seen)) for item in found]

    def _inputs(self, row: int) -> Inputs:
        return self.inputs[int(self.kept["key"][row])]

    def _on_device(self) -> Iterator[Found]:
        linked = self.linked
        library = linked.named(_LIBRARY_KERNEL.search)
        library[list(self.args)] = True
        symmetric = linked.named(_is_symmetric_transfer)[linked.op] & (linked.op >= 0)
        custom = linked.named(_CUSTOM_ALL_REDUCE.match)
        rows = np.flatnonzero((library | symmetric | custom) & (linked.role == KERNEL)).tolist()
        ancestors = {row: linked.ancestors(row) for row in rows}
        unclaimed = self._records_without_launch({a for own in ancestors.values() for a in own})
        for row in sorted(rows, key=lambda row: linked.start_ns[linked.launch[row]]):
            issuer = next(int(r) for r in (linked.launch[row], linked.op[row], row) if r >= 0)
            if library[row]:
                call = self._library_call(row, [] if linked.replayed[row] else ancestors[row])
                batch = self._take_records(unclaimed, int(linked.launch[row]))
                if call.collective is None and batch and not linked.replayed[row]:
                    call = calls.merge(batch)
                yield row, issuer, "nccl", call
            elif symmetric[row]:
                op = int(linked.op[row])
                yield (
                    row,
                    issuer,
                    "symm_mem",
                    calls.from_operator(linked.name(op), self._inputs(op)),
                )
            else:
                yield row, issuer, "custom", Call("all_reduce", described_by="kernel name")

    def _library_call(self, row: int, ancestors: list[int]) -> Call:
        described = []
        for source in (row, *ancestors):
            if source in self.args:
                where = "kernel" if source == row else "record_param_comms"
                call = calls.from_args(self.args[source], self.groups, where)
                described += [call] * (call.collective not in (None, WAIT))
        if described:
            # Older kernels lack the peer, which their record has.
            return replace(described[0], peer_index=described[-1].peer_index)
        names = {above: self.linked.name(above) for above in ancestors}
        annotation = next(
            (above for above, name in names.items() if name.startswith("nccl:")), None
        )
        if annotation is None:
            return Call()
        op = next((above for above, name in names.items() if name.startswith("c10d::")), None)
        operator = None if op is None else (names[op], self._inputs(op))
        return calls.from_annotation(names[annotation], self._inputs(annotation), operator)

    def _records_without_launch(self, claimed: set[int]) -> dict[int, deque[int]]:
        """By thread. The kernel of a coalesced batch is launched after all its calls."""
        linked = self.linked
        # A call whose kernel went into a graph, or was not recorded, is no part of a later batch.
        is_launch = linked.named(lambda name: "Launch" in name) & (linked.role == LAUNCH)
        claimed = claimed | (self.args.keys() & set(np.unique(linked.op[is_launch]).tolist()))
        records: dict[int, deque[int]] = defaultdict(deque)
        for row in sorted(self.args, key=lambda row: linked.start_ns[row]):
            args = self.args[row]
            is_transfer = collective_kind(args.collective or "") not in (None, WAIT, BARRIER)
            is_record = linked.role[row] == OP and row not in claimed
            if is_record and is_transfer and args.group_size != 1:
                records[int(linked.thread[row])].append(row)
        return records

    def _take_records(self, unclaimed: dict[int, deque[int]], launch: int) -> list[Call]:
        waiting = unclaimed[int(self.linked.thread[launch])] if launch >= 0 else deque()
        batch = []
        while waiting and self.linked.start_ns[waiting[0]] <= self.linked.start_ns[launch]:
            args = self.args[waiting.popleft()]
            batch.append(calls.from_args(args, self.groups, "record_param_comms"))
        return batch

    def _on_gloo(self, group_marks: Any) -> Iterator[Found]:
        """gloo works on threads of its own, so its ranges are paired with their calls by order."""
        linked = self.linked
        on_host = linked.role <= ANNOTATION
        is_range = linked.named(lambda name: name.startswith("gloo:")) & on_host
        if not is_range.any():
            return
        is_call = linked.named(_is_one_gloo_call) & on_host
        for launch in np.flatnonzero(linked.named(lambda n: n.startswith("nccl:")) & on_host):
            is_call[linked.ancestors(int(launch))] = False
        rows = np.flatnonzero(is_range | is_call)
        marks = sorted(_valid_marks(group_marks))
        unpaired: deque[int] = deque(maxlen=_MOST_UNPAIRED_CALLS)
        for row in rows[np.lexsort((is_range[rows], linked.start_ns[rows]))].tolist():
            if not is_range[row]:
                unpaired.append(row)
                continue
            op = next((op for op in unpaired if self._may_have_issued(op, row)), None)
            operator = None if op is None else (linked.name(op), self._inputs(op))
            call = calls.from_annotation(linked.name(row), self._inputs(row), operator)
            if op is not None:
                unpaired.remove(op)
                call = replace(call, group=self._marked_group(op, marks))
            yield row, row if op is None else op, "gloo", call

    def _may_have_issued(self, op: int, gloo_range: int) -> bool:
        asked, done = (collective_kind(self.linked.name(row)) for row in (op, gloo_range))
        # gloo runs a reduce-scatter as a whole all-reduce.
        if asked != done and (asked, done) != ("reduce_scatter", "all_reduce"):
            return False
        offered = {count for count, _ in self._inputs(op).tensors()}
        moved = sum(count or 0 for count, _ in self._inputs(gloo_range).tensors())
        return not moved or not offered or None in offered or moved in offered

    def _marked_group(self, op: int, marks: list[tuple[int, str]]) -> Group | None:
        start_ns = self.base_time_ns + int(self.linked.start_ns[op])
        index = bisect_left(marks, (start_ns, ""))
        if index < len(marks) and marks[index][0] <= start_ns + 1e3 * self.kept["duration_us"][op]:
            return self.groups.by_name(marks[index][1])
        return None

    def _columns(self, found: Found, subgroups_seen: bool) -> dict[str, Any]:
        row, issuer, backend, call = found
        linked, on_cpu = self.linked, backend == "gloo"
        group = call.group or self.groups.guess(
            call.implied_group_size, subgroups_seen=subgroups_seen, runs_alone=on_cpu
        )
        return {
            "collective": call.collective,
            "size_bytes": call.size_bytes(group.group_size),
            "duration_us": float(self.kept["duration_us"][row]),
            "rank": self.groups.rank,
            "event": int(self.kept["event"][row]),
            "step": int(linked.step[issuer]) if linked.step[issuer] >= 0 else None,
            "start_ns": self.base_time_ns + int(linked.start_ns[row]),
            "issued_ns": self.base_time_ns + int(linked.start_ns[issuer]),
            "time_kind": CPU_TIME if on_cpu else DEVICE_TIME,
            "backend": backend,
            "dtype": call.dtype,
            "in_bytes": call.in_bytes,
            "out_bytes": call.out_bytes,
            **group._asdict(),
            "direction": call.direction,
            "peer": call.peer_in(group.group),
            "sequence": call.sequence,
            "coalesced": call.coalesced,
            "launched": bool(on_cpu or linked.launch[row] >= 0 or linked.op[row] >= 0),
            "described_by": call.described_by,
        }


def _is_one_gloo_call(name: str) -> bool:
    """gloo runs the reduce-scatter of a list as an all-reduce of each part, and they stay so."""
    return name.startswith("c10d::") and name != "c10d::reduce_scatter_"


def _is_symmetric_transfer(name: str) -> bool:
    """Fused ops such as all-gather-matmul run compute kernels too, so they stay ops."""
    is_fused = "matmul" in name or "_mm" in name.removeprefix("symm_mem")
    return name.startswith("symm_mem::") and collective_kind(name) in _TRANSFERS and not is_fused


def _valid_marks(marks: Any) -> Iterator[tuple[int, str]]:
    for mark in marks if isinstance(marks, list) else []:
        if isinstance(mark, list) and len(mark) == 2 and isinstance(mark[0], int):
            yield mark[0], str(mark[1])
