"""The ranks of a process group as short text: `0..7`, `0..56/8` or `0,1,4`."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

_PROGRESSION = re.compile(r"(\d+)\.\.(\d+)(?:/(\d+))?")


def format_group(ranks: Iterable[int]) -> str:
    """Write evenly spaced ranks as `first..last/stride`, and others with commas. Drop repeats."""
    ordered: Sequence[int]
    if isinstance(ranks, range) and len(ranks) > 1 and ranks.step > 0:  # Spares a long loop.
        ordered = ranks
        strides = {ranks.step}
    else:
        ordered = sorted(set(ranks))
        strides = {high - low for low, high in pairwise(ordered)}
    if len(strides) != 1:
        return ",".join(map(str, ordered))
    stride = strides.pop()
    span = f"{ordered[0]}..{ordered[-1]}"
    return span if stride == 1 else f"{span}/{stride}"


def parse_group(group: str) -> range | list[int]:
    """The ranks that `format_group` wrote, in order."""
    if match := _PROGRESSION.fullmatch(group):
        return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
    return [int(rank) for rank in group.split(",")]


def group_stride(group: str) -> int | None:
    """The step between evenly spaced members. Groups on one axis of a device mesh share it."""
    ranks = parse_group(group)
    return ranks.step if isinstance(ranks, range) else None
