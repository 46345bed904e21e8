"""Find the collectives that ran as kernels: those of NCCL, symmetric memory and custom code.

A record is a `record_param_comms` op, whose arguments describe one call.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from treering.core.vocabulary import Collective
from treering.ops.collectives import BARRIER, WAIT, collective_kind
from treering.traces.calls import (
    EAGER_OP_PREFIX,
    Backend,
    Call,
    DescribedBy,
    FoundCall,
    HostEvent,
    call_from_annotation,
    call_from_args,
    call_from_symmetric_op,
    merge_calls,
)
from treering.traces.events import Args
from treering.traces.link import NO_ROW, LinkedEvents
from treering.traces.process_groups import ProcessGroups
from treering.traces.scan import Role

NCCL_ANNOTATION_PREFIX = "nccl:"
# Ops such as all-gather-matmul communicate and compute at once. Their kernels count as compute.
FUSED_MATMUL_OP_PATTERN = r"^symm_mem::.*(?:matmul|_mm)"

_NCCL_KERNEL = re.compile(r"nccl|rccl|^mscclKernel", re.IGNORECASE)
# These name their collective, which matters when a graph replay hides their op.
# Inductor's `triton_` kernels do not: they are named after the ops next to them.
_CUSTOM_ALL_REDUCE_KERNEL = re.compile(
    r"(?!triton_).*(?:(?:multimem|one_shot|two_shot)_all_reduce|cross_device_reduce)"
)
_SYMMETRIC_COLLECTIVES = (
    Collective.ALL_REDUCE,
    Collective.ALL_GATHER,
    Collective.REDUCE_SCATTER,
    Collective.ALL_TO_ALL,
)


def find_device_calls(linked: LinkedEvents, groups: ProcessGroups) -> Iterator[FoundCall]:
    """Yield a call for each kernel that communicates, in the order of their kernel launches."""
    args_by_row = _collective_args_by_row(linked)
    is_nccl = linked.has_name(_NCCL_KERNEL.search)
    is_nccl[list(args_by_row)] = True
    is_symmetric = linked.has_name(_is_symmetric_collective)[linked.op] & (linked.op != NO_ROW)
    is_custom = linked.has_name(_CUSTOM_ALL_REDUCE_KERNEL.match)
    communicates = (is_nccl | is_symmetric | is_custom) & (linked.role == Role.KERNEL)
    kernels = np.flatnonzero(communicates).tolist()
    kernels.sort(key=lambda kernel: linked.start_ns[linked.kernel_launch[kernel]])

    nccl_reader = _NcclReader(linked, groups, args_by_row, kernels)
    for kernel in kernels:
        issuer = _issuer(linked, kernel)
        if is_nccl[kernel]:
            yield FoundCall(kernel, issuer, Backend.NCCL, nccl_reader.read(kernel))
        elif is_symmetric[kernel]:
            op = int(linked.op[kernel])
            call = call_from_symmetric_op(HostEvent(linked.name(op), linked.inputs(op)))
            yield FoundCall(kernel, issuer, Backend.SYMMETRIC_MEMORY, call)
        else:
            call = Call(collective=Collective.ALL_REDUCE, described_by=DescribedBy.KERNEL_NAME)
            yield FoundCall(kernel, issuer, Backend.CUSTOM, call)


def _collective_args_by_row(linked: LinkedEvents) -> dict[int, Args]:
    args_by_event = linked.scan.collective_args
    rows = np.searchsorted(linked.scan.kept["event"], list(args_by_event)).tolist()
    return dict(zip(rows, args_by_event.values(), strict=True))


def _is_symmetric_collective(name: str) -> bool:
    return (
        name.startswith(f"{Backend.SYMMETRIC_MEMORY}::")
        and collective_kind(name) in _SYMMETRIC_COLLECTIVES
        and not re.match(FUSED_MATMUL_OP_PATTERN, name)
    )


def _issuer(linked: LinkedEvents, kernel: int) -> int:
    for row in (linked.kernel_launch[kernel], linked.op[kernel]):
        if row != NO_ROW:
            return int(row)
    return kernel


class _NcclReader:
    """Describes NCCL kernels. It must be given them in the order of their kernel launches."""

    def __init__(
        self,
        linked: LinkedEvents,
        groups: ProcessGroups,
        args_by_row: dict[int, Args],
        kernels: list[int],
    ) -> None:
        self._linked = linked
        self._groups = groups
        self._args_by_row = args_by_row
        self._enclosing = {kernel: linked.enclosing(kernel) for kernel in kernels}
        self._coalesced_by_thread = self._find_coalesced_records()

    def read(self, kernel: int) -> Call:
        # Earlier records belong to this kernel or to none, so they are taken in any case.
        coalesced_calls = self._take_coalesced_calls(kernel)
        if self._linked.is_replayed[kernel]:  # The events around a replay say nothing about it.
            return self._from_args([kernel]) or Call()
        enclosing = self._enclosing[kernel]
        call = self._from_args([kernel, *enclosing]) or self._from_annotation(enclosing) or Call()
        if call.collective is None and coalesced_calls:
            return merge_calls(coalesced_calls)
        return call

    def _from_args(self, rows: list[int]) -> Call | None:
        """Read the arguments of a kernel, which is `rows[0]`, and of the records around it."""
        calls = []
        for row in rows:
            if row not in self._args_by_row:
                continue
            described_by = DescribedBy.KERNEL if row == rows[0] else DescribedBy.RECORD
            call = call_from_args(self._args_by_row[row], self._groups, described_by)
            if call.collective not in (None, WAIT):
                calls.append(call)
        if not calls:
            return None
        # Older kernels lack the peer, which their record has.
        return replace(calls[0], peer_index=calls[-1].peer_index)

    def _from_annotation(self, enclosing: list[int]) -> Call | None:
        annotation = self._first_named(enclosing, NCCL_ANNOTATION_PREFIX)
        if annotation is None:
            return None
        return call_from_annotation(annotation, self._first_named(enclosing, EAGER_OP_PREFIX))

    def _first_named(self, rows: list[int], prefix: str) -> HostEvent | None:
        for row in rows:
            name = self._linked.name(row)
            if name.startswith(prefix):
                return HostEvent(name, self._linked.inputs(row))
        return None

    def _find_coalesced_records(self) -> dict[int, deque[int]]:
        """Find the records that launch no kernel, by thread and in order of start.

        Such calls were coalesced: one kernel is launched for them all, after the last of them.
        """
        linked = self._linked
        launching_rows = set(chain.from_iterable(self._enclosing.values()))
        # A record's kernel may also have gone into a graph, or be missing from the trace.
        is_launch = linked.has_name(lambda name: "Launch" in name)
        is_launch &= linked.role == Role.KERNEL_LAUNCH
        launching_rows |= self._args_by_row.keys() & np.unique(linked.op[is_launch]).tolist()

        records_by_thread: dict[int, deque[int]] = defaultdict(deque)
        for row in sorted(self._args_by_row, key=lambda row: linked.start_ns[row]):
            if row in launching_rows or int(linked.role[row]) != Role.OP:
                continue
            args = self._args_by_row[row]
            moves_data = collective_kind(args.collective or "") not in (None, WAIT, BARRIER)
            if moves_data and args.group_size != 1:  # A group of one needs no kernel.
                records_by_thread[int(linked.thread[row])].append(row)
        return records_by_thread

    def _take_coalesced_calls(self, kernel: int) -> list[Call]:
        """Remove and read the coalesced records that precede a kernel's launch on its thread."""
        linked = self._linked
        kernel_launch = linked.kernel_launch[kernel]
        if kernel_launch == NO_ROW:
            return []
        records = self._coalesced_by_thread[int(linked.thread[kernel_launch])]
        calls = []
        while records and linked.start_ns[records[0]] <= linked.start_ns[kernel_launch]:
            args = self._args_by_row[records.popleft()]
            calls.append(call_from_args(args, self._groups, DescribedBy.RECORD))
        return calls
