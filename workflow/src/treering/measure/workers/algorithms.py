"""Ring and double binary tree over send and receive, since gloo lets nobody choose."""

from functools import cache

import torch
import torch.distributed as dist

from treering.topology.double_tree import NONE, TreeNode, build_trees

CHUNK_BYTES = 1 << 19

_own_trees = cache(lambda rank, size: [tree[rank] for tree in build_trees(size)])


def _wait(*works: dist.Work | None) -> None:
    for work in works:
        if work is not None:
            work.wait()


def _pass_on(outgoing: torch.Tensor, incoming: torch.Tensor) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    _wait(
        dist.irecv(incoming, (rank - 1) % size) if incoming.numel() else None,
        dist.isend(outgoing, (rank + 1) % size) if outgoing.numel() else None,
    )


def ring_reduce_scatter(buffer: torch.Tensor, scratch: torch.Tensor) -> None:
    """Afterwards part r of rank r's buffer holds the sum."""
    rank, size = dist.get_rank(), dist.get_world_size()
    parts = buffer.tensor_split(size)
    for step in range(1, size):
        target = parts[(rank - step - 1) % size]
        _pass_on(parts[(rank - step) % size], scratch[: target.numel()])
        target.add_(scratch[: target.numel()])


def ring_all_gather(buffer: torch.Tensor) -> None:
    """Rank r brings part r of the buffer."""
    rank, size = dist.get_rank(), dist.get_world_size()
    parts = buffer.tensor_split(size)
    for step in range(size - 1):
        _pass_on(parts[(rank - step) % size], parts[(rank - step - 1) % size])


def ring_all_reduce(buffer: torch.Tensor, scratch: torch.Tensor) -> None:
    ring_reduce_scatter(buffer, scratch)
    ring_all_gather(buffer)


def _chunks(buffer: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return buffer.split(CHUNK_BYTES // buffer.element_size()) if buffer.numel() else ()


def ring_broadcast(buffer: torch.Tensor) -> None:
    """From rank 0 along the ring, with each chunk passed on as soon as it is there."""
    rank, size, chunks = dist.get_rank(), dist.get_world_size(), _chunks(buffer)
    arrivals = [dist.irecv(c, rank - 1, tag=tag) if rank else None for tag, c in enumerate(chunks)]
    sends = []
    for tag, chunk in enumerate(chunks):
        _wait(arrivals[tag])
        if rank + 1 < size:
            sends.append(dist.isend(chunk, rank + 1, tag=tag))
    _wait(*sends)


def tree_all_reduce(buffer: torch.Tensor, scratch: torch.Tensor) -> None:
    """Each half goes up and down its own tree, in chunks. `scratch` is twice the buffer."""
    nodes: list[TreeNode] = _own_trees(dist.get_rank(), dist.get_world_size())
    pieces = [
        (2 * index + tree, nodes[tree], chunk)
        for tree, half in enumerate(buffer.tensor_split(2))
        for index, chunk in enumerate(_chunks(half))
    ]
    # All ranks take the pieces in one order, with every receive posted, so none can block another.
    pieces.sort(key=lambda piece: piece[0])
    arrivals, used = {}, 0
    for tag, node, chunk in pieces:
        for child in node.children:
            landing = scratch[used : (used := used + chunk.numel())]
            arrivals[tag, child] = (landing, dist.irecv(landing, child, tag=tag))
    sends, results = [], []
    for tag, node, chunk in pieces:
        for child in node.children:
            landing, arrival = arrivals[tag, child]
            _wait(arrival)
            chunk.add_(landing)
        if node.up == NONE:
            sends += [dist.isend(chunk, child, tag=tag) for child in node.children]
        else:
            sends.append(dist.isend(chunk, node.up, tag=tag))
            # The parent answers only once it has the chunk, so the answer may land in it.
            results.append((tag, node, chunk, dist.irecv(chunk, node.up, tag=tag)))
    for tag, node, chunk, result in results:
        _wait(result)
        sends += [dist.isend(chunk, child, tag=tag) for child in node.children]
    _wait(*sends)
