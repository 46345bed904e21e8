"""Whether the ranks of a channel agree on one tree, and on one ring."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from treering.core.phrases import numbered
from treering.topology.double_tree import NONE, build_trees
from treering.topology.records import TreeEntry


@dataclass(frozen=True, slots=True)
class Contradiction:
    text: str
    ranks: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class TreeCheck:
    contradiction: Contradiction | None
    root: int | None
    depths: dict[int, int]  # Of the ranks that the root reaches, breadth first.


def check_tree(entries: Mapping[int, TreeEntry], world_size: int) -> TreeCheck:
    """Ranks missing from `entries` can contradict nothing."""
    roots = [rank for rank, entry in entries.items() if entry.parent == NONE]
    contradiction = next(_edge_contradictions(entries, world_size), None)
    if len(roots) > 1:
        several = Contradiction(
            f"{numbered('rank', roots)} each claim to be the root", tuple(roots)
        )
        contradiction = contradiction or several
    if cycle := _find_cycle(entries):
        text = f"the parents of {numbered('rank', cycle)} form a cycle"
        contradiction = contradiction or Contradiction(text, tuple(cycle))
    if contradiction or not roots:
        return TreeCheck(contradiction, None, {})
    # With mutual edges, one root and no cycle, a whole tree has n - 1 edges and reaches everyone.
    depths, order = {roots[0]: 0}, [roots[0]]
    for rank in order:
        for child in entries[rank].children:
            if child in entries:
                depths[child] = depths[rank] + 1
                order.append(child)
    return TreeCheck(None, roots[0], depths)


def _edge_contradictions(entries: Mapping[int, TreeEntry], size: int) -> Iterator[Contradiction]:
    claimed_by: dict[int, int] = {}
    for rank, (parent, children) in entries.items():
        for other in (rank, parent, *children):
            if not NONE <= other < size:
                yield Contradiction(
                    f"rank {rank} names rank {other}, but there are {size}", (rank,)
                )
        if rank == parent or rank in children:
            yield Contradiction(f"rank {rank} is linked to itself", (rank,))
        if parent in entries and rank not in entries[parent].children:
            text = f"rank {rank} has parent {parent}, which does not list it as a child"
            yield Contradiction(text, (rank, parent))
        for child in children:
            if child == NONE:
                continue
            if child in claimed_by:
                parents = (claimed_by[child], rank)
                text = f"rank {child} is listed twice as a child, by {numbered('rank', parents)}"
                yield Contradiction(text, parents)
            claimed_by[child] = rank
            if child in entries and entries[child].parent != rank:
                text = f"rank {rank} lists child {child}, whose parent is {entries[child].parent}"
                yield Contradiction(text, (rank, child))


def _find_cycle(entries: Mapping[int, TreeEntry]) -> list[int]:
    walk_of: dict[int, int] = {}
    for start in entries:
        rank, path = start, []
        while rank in entries and rank not in walk_of:
            walk_of[rank] = start
            path.append(rank)
            rank = entries[rank].parent
        if walk_of.get(rank) == start and path:
            return path[path.index(rank) :]
    return []


def match_double_tree(
    entries: Mapping[int, TreeEntry], node_of: Mapping[int, int], expected: "NodeTrees"
) -> str:
    """Collapse a valid tree by node: `0` or `1` for the half that it follows, else `neither`."""
    edges = [
        (node_of[rank], node_of[entry.parent])
        for rank, entry in entries.items()
        if entry.parent != NONE and node_of[rank] != node_of[entry.parent]
    ]
    return next((str(half) for half in (0, 1) if sorted(edges) == expected[half]), "neither")


NodeTrees = list[list[tuple[int, int]]]


def expected_node_edges(nodes: int, *, legacy: bool) -> NodeTrees:
    return [
        [(rank, node.up) for rank, node in enumerate(tree) if node.up != NONE]
        for tree in build_trees(nodes, legacy=legacy)
    ]


@dataclass(frozen=True, slots=True)
class RingCheck:
    contradiction: Contradiction | None
    following: dict[int, int]
    order: list[int]  # From rank 0, as far as it is known.


def check_ring(
    printed: list[int], steps: Mapping[int, tuple[int, int]], world_size: int
) -> RingCheck:
    """Join rank 0's printed order, which may be cut, with each rank's own neighbours."""
    claims = [(a, b, 0) for a, b in pairwise(printed)]
    if len(printed) >= world_size:
        claims.append((printed[-1], printed[0], 0))
    for rank, (before, after) in steps.items():
        claims += [(before, rank, rank), (rank, after, rank)]
    following: dict[int, int] = {}
    preceding: dict[int, int] = {}
    for source, target, witness in claims:
        if max(source, target) >= world_size:
            text = f"the ring names rank {max(source, target)}, but there are {world_size}"
        elif following.setdefault(source, target) != target:
            text = f"rank {source} is followed by both {following[source]} and {target}"
        elif preceding.setdefault(target, source) != source:
            text = f"rank {target} follows both {preceding[target]} and {source}"
        else:
            continue
        return RingCheck(Contradiction(text, (witness, source, target)), following, [])
    walked: set[int] = set()
    order: list[int] = []
    for start in (0, *following):
        rank, path = start, []
        while rank is not None and rank not in walked:
            walked.add(rank)
            path.append(rank)
            rank = following.get(rank)  # type: ignore[assignment]
        if path and rank == start and len(path) < world_size:
            text = f"{numbered('rank', path)} close a ring without the other ranks"
            return RingCheck(Contradiction(text, tuple(path)), following, [])
        order = order or path
    return RingCheck(None, following, order)
