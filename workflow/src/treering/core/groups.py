"""The ranks of a process group as short text: `0..7`, `0..56/8` or `0,1,4`."""

import re
from collections.abc import Iterable
from itertools import pairwise

_PROGRESSION = re.compile(r"(\d+)\.\.(\d+)(?:/(\d+))?")


def format_group(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    strides = {high - low for low, high in pairwise(ordered)}
    if len(strides) != 1:
        return ",".join(map(str, ordered))
    stride = strides.pop()
    return f"{ordered[0]}..{ordered[-1]}" + ("" if stride == 1 else f"/{stride}")


def parse_group(group: str) -> range | list[int]:
    if match := _PROGRESSION.fullmatch(group):
        return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
    return [int(rank) for rank in group.split(",")]


def group_stride(group: str) -> int | None:
    """The step between members, which together with their number names a mesh axis."""
    ranks = parse_group(group)
    return ranks.step if isinstance(ranks, range) else None
