"""How many nodes the ranks of a group span.

Unless their hosts are known, ranks are taken to fill the nodes in order, as torchrun and Slurm
place them by default: with 8 ranks per node, ranks 0 to 7 share the first node.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# The usual number of GPUs in a node. It is assumed when nothing says otherwise. Not tuned: with
# a lower number, more groups are taken to possibly span nodes.
_USUAL_RANKS_PER_NODE = 8


class GroupExtent(NamedTuple):
    """The size of a group that ran, and the number of nodes that it ran on."""

    world_size: int
    nodes: int


def count_nodes(ranks: Iterable[int], ranks_per_node: int) -> int:
    if isinstance(ranks, range) and ranks and ranks.step > 0:  # Large groups need no loop.
        touched = ranks[-1] // ranks_per_node - ranks[0] // ranks_per_node + 1
        return min(len(ranks), touched)
    return len({rank // ranks_per_node for rank in ranks})


def count_nodes_if_known(
    ranks: Sequence[int], ranks_per_node: int | None, host_by_rank: Mapping[int, str]
) -> int | None:
    """Count nodes by `ranks_per_node` if it is given, or else by the hosts of all the ranks."""
    if ranks_per_node:
        return count_nodes(ranks, ranks_per_node)
    if all(rank in host_by_rank for rank in ranks):
        return len({host_by_rank[rank] for rank in ranks})
    return None


def shift_to_rank_zero(ranks: Sequence[int]) -> Sequence[int]:
    """Give the group with the same spacing that starts at rank 0. The ranks must be in order."""
    if isinstance(ranks, range):
        return range(0, ranks.stop - ranks.start, ranks.step)
    return [rank - ranks[0] for rank in ranks]


def most_ranks_per_node(extents: Iterable[GroupExtent]) -> int | None:
    """Find the most ranks that any of the groups had on a node. None if there are no groups."""
    return max((extent.world_size // extent.nodes for extent in extents), default=None)


def infer_ranks_per_node(extents: Sequence[GroupExtent]) -> int | None:
    """Infer the size of a node from groups that ran.

    Returns None unless a group spanned nodes, because a node may hold more ranks than were seen.
    """
    if any(extent.nodes > 1 for extent in extents):
        return most_ranks_per_node(extents)
    return None


def guess_nodes(ranks: Sequence[int], extents: Sequence[GroupExtent]) -> int | None:
    """Count the nodes of `ranks`, if they fill nodes as the groups that ran did.

    Returns None if those groups do not show where one node ends and the next begins.
    """
    if ranks_per_node := infer_ranks_per_node(extents):
        return count_nodes(ranks, ranks_per_node)
    ranks_known_to_fit = most_ranks_per_node(extents)
    if ranks_known_to_fit and count_nodes(ranks, ranks_known_to_fit) == 1:
        return 1
    return None


def assume_ranks_per_node(single_node_sizes: Iterable[int]) -> int:
    """Assume the size of a node, given the sizes of groups that each fitted one node."""
    return max([_USUAL_RANKS_PER_NODE, *single_node_sizes])


def may_span_nodes(ranks: Sequence[int], single_node_sizes: Iterable[int]) -> bool:
    return count_nodes(ranks, assume_ranks_per_node(single_node_sizes)) > 1
