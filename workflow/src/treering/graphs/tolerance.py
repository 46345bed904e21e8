"""Which arguments may differ between ranks that run the same program."""

import re
from enum import StrEnum
from typing import Any, NamedTuple

from treering.graphs.format import Node
from treering.graphs.peers import PEER_ARGUMENTS

# A number in an argument with such a name picks a dimension or sets a size, so it must match.
_DIMENSION_OR_SIZE_ARGUMENT = re.compile(
    r"\w*dim\w*|axis\d?|axes|source|destination|groups"
    r"|\w*size\w*|length|k|step|chunks|sections|repeats"
)
_OFFSET_ARGUMENTS = ("start", "end", "storage_offset", "index")
_POINT_TO_POINT_TARGET = re.compile(r"send|recv|p2p")
# PyTorch writes the open end of `x[2:]` as 2**63 - 1. No real index comes near this bound.
_OPEN_END = 2**62


class Tolerance(StrEnum):
    """The ways in which ranks may differ without failing the check."""

    CONSTANT = "constant"
    SLICE_OFFSET = "slice_offset"
    SHARD_INDEX = "shard_index"
    PEER = "peer"


class ToleratedValue(NamedTuple):
    kind: Tolerance
    value: str


def argument_tolerance(
    node: Node, name: str, value: Any, is_communication: bool
) -> Tolerance | None:
    """Say why this argument may differ between ranks. None if it must match."""
    if is_communication:
        # A broadcast has a `src` too, and that must match.
        is_peer = name in PEER_ARGUMENTS and _POINT_TO_POINT_TARGET.search(node.target)
        return Tolerance.PEER if is_peer else None
    is_number = _is_number(value)
    if name in _OFFSET_ARGUMENTS and (is_number or value is None):
        return Tolerance.SLICE_OFFSET
    if is_number and not _DIMENSION_OR_SIZE_ARGUMENT.fullmatch(name):
        return Tolerance.CONSTANT
    return None


def _is_number(value: Any) -> bool:
    if isinstance(value, dict):
        return "number" in value
    return isinstance(value, int | float) and not isinstance(value, bool)


def without_offsets(subscript: Any, node: Node) -> Any:
    """Reduce a subscript to what must match: which dimensions it cuts, and to what length."""
    if isinstance(subscript, list):
        return [without_offsets(part, node) for part in subscript]
    if isinstance(subscript, dict) and "slice" in subscript:
        start, end, step = subscript["slice"]
        computed_bounds = [bound for bound in (start, end) if isinstance(bound, dict)]
        # Where the result's shape is known, that is compared instead of the length.
        length = slice_length(start, end) if node.value is None else None
        return {"slice": [computed_bounds, step, length]}
    return "offset" if type(subscript) is int else subscript


def slice_length(start: Any, end: Any) -> int | None:
    """Return the length of `x[start:end]`, or None if it depends on the length of x."""
    start = start or 0
    if isinstance(start, int) and isinstance(end, int) and 0 <= start <= end < _OPEN_END:
        return end - start
    return None


def comparable_value(value: Any, *, is_communication: bool) -> Any:
    """A node's result without the examples of its symbolic sizes, which each rank's batch sets.

    The sizes of a collective must match in any case, so there the examples stay.
    """
    if isinstance(value, list):
        return [comparable_value(item, is_communication=is_communication) for item in value]
    if not isinstance(value, dict) or "symbolic" not in value:
        return value
    tensor = {key: item for key, item in value.items() if key != "symbolic"}
    if not is_communication:
        for key, positions in zip(("shape", "strides"), value["symbolic"], strict=True):
            tensor[key] = [
                "symbolic" if position in positions else size
                for position, size in enumerate(value[key])
            ]
    return tensor
