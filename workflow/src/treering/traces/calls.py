"""What a collective call was, from whichever event describes it."""

import re
from dataclasses import dataclass, replace

from treering.core.groups import parse_group
from treering.core.vocabulary import DTYPE_BYTES, dtypes
from treering.ops.collectives import collective_kind
from treering.traces.events import Args
from treering.traces.inputs import Inputs
from treering.traces.process_groups import Group, ProcessGroups

_PEER = re.compile(r"\d+(?:->|<-)(\d+)")
_ONE_WAY = {"all_gather": "in", "gather": "in", "reduce_scatter": "out", "scatter": "out"}


@dataclass(frozen=True, slots=True)
class Call:
    collective: str | None = None
    dtype: str | None = None
    in_bytes: int | None = None
    out_bytes: int | None = None
    group: Group | None = None
    direction: str | None = None
    peer: int | None = None  # Within the world.
    peer_index: int | None = None  # Within the group.
    sequence: int | None = None
    coalesced: int = 1
    described_by: str | None = None

    @property
    def implied_group_size(self) -> int | None:
        if self.collective not in _ONE_WAY or not self.in_bytes or not self.out_bytes:
            return None
        ratio, rest = divmod(max(self.in_bytes, self.out_bytes), min(self.in_bytes, self.out_bytes))
        # The fields of `record_param_comms` may repeat one buffer's size. An op's shapes do not.
        return ratio if not rest and (ratio > 1 or self.described_by == "annotation") else None

    def peer_in(self, group: str | None) -> int | None:
        if self.peer is not None or self.peer_index is None or not group:
            return self.peer
        members = parse_group(group)
        return members[self.peer_index] if self.peer_index < len(members) else None

    def size_bytes(self, group_size: int | None) -> int | None:
        """The larger buffer, which for a gather or a scatter may have to be worked out."""
        if self.collective not in _ONE_WAY or self.implied_group_size:
            return max((b for b in (self.in_bytes, self.out_bytes) if b is not None), default=None)
        small, large = self.in_bytes, self.out_bytes
        if _ONE_WAY[self.collective] == "out":
            small, large = large, small
        if large and large != small:
            return large
        return small * group_size if small is not None and group_size else None


def _direction(name: str) -> str | None:
    return None if collective_kind(name) != "send_recv" else "send" if "send" in name else "recv"


def _unless_negative(value: int | None) -> int | None:
    return value if value is not None and value >= 0 else None


def from_args(args: Args, groups: ProcessGroups, described_by: str) -> Call:
    """The fields that `record_param_comms` carries, and newer kernels too."""
    name, dtype = args.collective or "", dtypes.get(str(args.dtype))
    in_bytes, out_bytes = (
        elements * DTYPE_BYTES[dtype] if dtype and elements is not None and elements >= 0 else None
        for elements in (args.in_elements, args.out_elements)
    )
    direction = _direction(name)
    return Call(
        collective=collective_kind(name),
        dtype=dtype,
        in_bytes=in_bytes,
        out_bytes=out_bytes,
        group=groups.from_args(args),
        direction=direction,
        peer=_unless_negative(args.target_rank if direction == "send" else args.source_rank),
        peer_index=_unless_negative(args.rank) if direction else None,
        sequence=_unless_negative(args.sequence),
        described_by=described_by,
    )


def from_annotation(name: str, inputs: Inputs, operator: tuple[str, Inputs] | None) -> Call:
    """An `nccl:` or `gloo:` range holds the input. Its `c10d::` op has the output and true kind."""
    kind = (operator and collective_kind(operator[0])) or collective_kind(name)
    tensors = inputs.tensors()
    dtype = tensors[0][1] if tensors else None
    sizes = [count * DTYPE_BYTES[own] for count, own in tensors if count is not None and own]
    in_bytes = sum(sizes) if sizes and len(sizes) == len(tensors) else None
    out_bytes = None if kind in (*_ONE_WAY, "all_to_all") else in_bytes
    if operator and dtype and out_bytes is None and len(buffers := operator[1].tensors()) >= 2:
        outputs, own_inputs = (count for count, _ in buffers[:2])
        out_bytes = outputs * DTYPE_BYTES[dtype] if outputs else None
        in_bytes = own_inputs * DTYPE_BYTES[dtype] if own_inputs else in_bytes
    if name == "nccl:scatter":  # The one range that holds the output.
        in_bytes, out_bytes = None, in_bytes
    return Call(
        collective=kind,
        dtype=dtype,
        in_bytes=in_bytes,
        out_bytes=out_bytes,
        direction=_direction(name),
        peer_index=_peer_index(name, operator),
        described_by="annotation",
    )


def _peer_index(name: str, operator: tuple[str, Inputs] | None) -> int | None:
    """NCCL puts it in the range's name. With gloo, it is only the op's third argument."""
    if peer := _PEER.search(name):
        return int(peer[1])
    if operator and operator[0] in ("c10d::send", "c10d::recv_"):
        return next((int(v) for v in (operator[1].scalars or [])[2:3] if str(v).isdecimal()), None)
    return None


def from_operator(name: str, inputs: Inputs) -> Call:
    """A symmetric-memory op, whose first argument is the input."""
    kind, (count, dtype) = collective_kind(name), (inputs.tensors() or [(None, None)])[0]
    in_bytes = count * DTYPE_BYTES[dtype] if count is not None and dtype else None
    out_bytes = None if kind in _ONE_WAY else in_bytes
    return Call(kind, dtype, in_bytes, out_bytes, described_by="op")


def merge(calls: list[Call]) -> Call:
    """Calls that were coalesced into one kernel."""
    first = calls[0]
    if len(calls) == 1:
        return first
    if len({(call.collective, call.group) for call in calls}) > 1:
        return Call(coalesced=len(calls), described_by=first.described_by)

    def total(sizes: list[int | None]) -> int | None:
        return None if None in sizes else sum(size or 0 for size in sizes)

    return replace(
        first,
        dtype=first.dtype if len({call.dtype for call in calls}) == 1 else None,
        in_bytes=total([call.in_bytes for call in calls if call.direction != "recv"]),
        out_bytes=total([call.out_bytes for call in calls if call.direction != "send"]),
        direction=None,
        peer=None,
        peer_index=None,
        coalesced=len(calls),
    )
