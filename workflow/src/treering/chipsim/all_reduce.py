"""Ring and double-tree all-reduce over the PEs' queues."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treering.chipsim.chip import Chip
from treering.chipsim.layout import Address
from treering.chipsim.network import Process
from treering.config.fabric import FabricSpec
from treering.topology.double_tree import NONE, TreeNode, build_trees

Buffer = NDArray[Any]


def all_reduce(
    spec: FabricSpec, inputs: list[Buffer], algorithm: str
) -> tuple[list[Buffer], float]:
    """Each rank's result, and the time in ns. Rank r is the r-th PE of the first package."""
    run = _AllReduce(Chip(spec), inputs)
    ends = run.chip.run({rank: run.kernel(rank, algorithm) for rank in range(len(inputs))})
    return [run.results[rank] for rank in range(len(inputs))], max(ends.values())


class _AllReduce:
    def __init__(self, chip: Chip, inputs: list[Buffer]) -> None:
        self.chip = chip
        self.dtype = inputs[0].dtype
        per_cube = chip.spec.pe_columns * chip.spec.pe_rows
        self.pes = [Address(0, *divmod(rank, per_cube)) for rank in range(len(inputs))]
        self.trees = build_trees(len(inputs))
        self.results: dict[int, Buffer] = {}
        for pe, values in zip(self.pes, inputs, strict=True):
            chip.memory[pe, "input"] = values.tobytes()

    def kernel(self, rank: int, algorithm: str) -> Process:
        data = yield from self.chip.load(self.pes[rank], "input")
        buffer = self.results[rank] = np.frombuffer(data, self.dtype).copy()
        if algorithm == "Ring":
            yield from self._ring(rank, buffer)
            return
        flows = [
            self.chip.env.process(direction(rank, self.trees[tree][rank], self._chunks(half), tree))
            for tree, half in enumerate(np.array_split(buffer, 2))
            for direction in (self._up, self._down)
        ]
        yield self.chip.env.all_of(flows)

    def _chunks(self, part: Buffer) -> list[Buffer]:
        length = max(1, self.chip.spec.slot_bytes // self.dtype.itemsize)
        return [part[start : start + length] for start in range(0, len(part), length)]

    def _send(self, rank: int, peer: int, part: Buffer, channel: int = 0) -> Process:
        yield from self.chip.send(self.pes[rank], self.pes[peer], part.tobytes(), channel)

    def _receive(
        self, rank: int, peer: int, part: Buffer, channel: int = 0, *, add: bool
    ) -> Process:
        data = yield from self.chip.receive(self.pes[rank], self.pes[peer], part.nbytes, channel)
        values = np.frombuffer(data, self.dtype)
        if add:
            yield self.chip.env.timeout(part.nbytes / self.chip.spec.reduce_GBs)
        part[:] = part + values if add else values

    def _ring(self, rank: int, buffer: Buffer) -> Process:
        size = len(self.pes)
        parts = np.array_split(buffer, size)
        for step in range(2 * (size - 1)):
            # Sent alongside, or a part that needs more slots than there are would block the ring.
            sending = self.chip.env.process(
                self._send(rank, (rank + 1) % size, parts[(rank - step) % size].copy())
            )
            yield from self._receive(
                rank, (rank - 1) % size, parts[(rank - step - 1) % size], add=step < size - 1
            )
            yield sending

    def _up(self, rank: int, node: TreeNode, chunks: list[Buffer], tree: int) -> Process:
        for chunk in chunks:
            for child in node.children:
                yield from self._receive(rank, child, chunk, tree, add=True)
            for peer in node.children if node.up == NONE else [node.up]:
                yield from self._send(rank, peer, chunk, tree)

    def _down(self, rank: int, node: TreeNode, chunks: list[Buffer], tree: int) -> Process:
        for chunk in chunks if node.up != NONE else []:
            yield from self._receive(rank, node.up, chunk, tree, add=False)
            for child in node.children:
                yield from self._send(rank, child, chunk, tree)
