"""NCCL's double binary tree, which is built over nodes and not over GPUs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

NONE = -1


class TreeNode(NamedTuple):
    up: int
    down0: int
    down1: int

    @property
    def children(self) -> list[int]:
        return [child for child in (self.down0, self.down1) if child != NONE]


def _first_tree_node(rank: int, nodes: int) -> TreeNode:
    if rank == 0:
        return TreeNode(NONE, NONE, 1 << (nodes - 1).bit_length() - 1 if nodes > 1 else NONE)
    span = rank & -rank
    up = rank + span if (rank // span) % 4 == 1 and rank + span < nodes else rank - span
    if span == 1:
        return TreeNode(up, NONE, NONE)
    reach = span // 2
    while reach and rank + reach >= nodes:
        reach //= 2
    return TreeNode(up, rank - span // 2, rank + reach if reach else NONE)


def build_trees(nodes: int, *, legacy: bool = False) -> tuple[list[TreeNode], list[TreeNode]]:
    """Both trees, indexed by node. Before NCCL 2.8 (`legacy`), mirror and shift were swapped."""
    if nodes < 1:
        raise ValueError(f"a tree needs at least one node, got {nodes}")
    first = [_first_tree_node(rank, nodes) for rank in range(nodes)]
    mirrored = (nodes % 2 == 0) != legacy

    def relabel(rank: int) -> int:
        return NONE if rank == NONE else nodes - 1 - rank if mirrored else (rank + 1) % nodes

    second = {relabel(rank): TreeNode(*map(relabel, node)) for rank, node in enumerate(first)}
    return first, [second[rank] for rank in range(nodes)]


def double_binary_tree(nodes: int) -> "pd.DataFrame":
    """The two trees that NCCL 2.8 and later build over `nodes` nodes. -1 means none."""
    # Imported here, since measuring ranks need the trees but not the tables.
    from treering.topology.schemas import DOUBLE_TREE

    pairs = zip(*build_trees(nodes), strict=True)
    return DOUBLE_TREE.from_tuples([(rank, *t0, *t1) for rank, (t0, t1) in enumerate(pairs)])


def depths(tree: list[TreeNode]) -> list[int]:
    """Each node's distance from the root, in edges."""
    found = [0] * len(tree)
    order = [next(rank for rank, node in enumerate(tree) if node.up == NONE)]
    for rank in order:
        for child in tree[rank].children:
            found[child] = found[rank] + 1
            order.append(child)
    return found


def summarize_double_trees(node_counts: Iterable[int]) -> "pd.DataFrame":
    from treering.topology.schemas import DTREE_SUMMARY

    rows = []
    for nodes in node_counts:
        trees = build_trees(nodes)
        internal = [{rank for rank, node in enumerate(tree) if node.children} for tree in trees]
        overlap = internal[0] & internal[1]
        rows.append(
            (
                nodes,
                "trivial" if nodes == 1 else "shift" if nodes % 2 else "mirror",
                *(depths(tree).index(0) for tree in trees),
                *(max(depths(tree)) for tree in trees),
                *(" ".join(map(str, sorted(ranks))) for ranks in (*internal, overlap)),
                len(overlap),
            )
        )
    return DTREE_SUMMARY.from_tuples(rows)
