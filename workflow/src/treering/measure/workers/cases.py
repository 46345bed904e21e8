"""One collective at one size: its buffers, the call to time, and the result that is right."""

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from treering.core.vocabulary import DEFAULT
from treering.measure.workers import algorithms

_PERIOD = 113  # A prime, so that no misplaced part repeats the right values.
_POISON = 127  # No result has it, and every dtype holds it.

# PyTorch 2.13 renamed these.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class Case:
    """torch has no out-of-place all-reduce or broadcast, so there the call includes a copy."""

    def __init__(
        self, collective: str, own_algorithm: str, elements: int, like: torch.Tensor, in_place: bool
    ) -> None:
        self.collective = collective
        self.algorithm = own_algorithm
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.like = like
        part = elements // self.size
        self.own = slice(self.rank * part, (self.rank + 1) * part)
        self.whole = like.new_empty(elements)
        self.source, self.result = self._buffers(in_place)
        self.scratch = like.new_empty(2 * elements if own_algorithm != DEFAULT else 0)
        self.call: Callable[[], object] = partial(getattr(self, f"_{collective}"), in_place)
        self.reset()

    def _buffers(self, in_place: bool) -> tuple[torch.Tensor, torch.Tensor]:
        is_part = self.collective in ("all_gather", "reduce_scatter")
        other = self.whole[self.own] if is_part else self.whole
        other = other if in_place else torch.empty_like(other)
        return (other, self.whole) if self.collective == "all_gather" else (self.whole, other)

    def _period(self, rank: int) -> torch.Tensor:
        """The values that a rank's input repeats. Sums stay small, and so exact in any dtype."""
        if "reduce" not in self.collective:
            return (torch.arange(_PERIOD) + 7 * rank) % _PERIOD
        length = max(7, self.size // 4) | 1
        values = (torch.arange(length) + rank) % length
        return values * (values <= 3)

    def _tiled(self, period: torch.Tensor, start: int, elements: int) -> torch.Tensor:
        shifted = period.roll(-(start % len(period))).to(self.like)
        return shifted.repeat(-(-elements // len(period)))[:elements]

    def reset(self) -> None:
        self.result.fill_(_POISON)
        self.source.copy_(self._tiled(self._period(self.rank), 0, self.source.numel()))

    def wrong_elements(self) -> int:
        ranks, count = range(self.size), self.result.numel()
        if "reduce" in self.collective:
            total = torch.stack([self._period(rank) for rank in ranks]).sum(0)
            start = self.own.start if self.collective == "reduce_scatter" else 0
            expected = self._tiled(total, start, count)
        elif self.collective == "broadcast":
            expected = self._tiled(self._period(0), 0, count)
        else:
            start = self.own.start if self.collective == "all_to_all" else 0
            parts = [self._tiled(self._period(rank), start, count // self.size) for rank in ranks]
            expected = torch.cat(parts)
        return int(torch.count_nonzero(self.result != expected))

    def _all_reduce(self, in_place: bool) -> None:
        if not in_place:
            self.result.copy_(self.source)
        if self.algorithm == "Ring":
            algorithms.ring_all_reduce(self.result, self.scratch)
        elif self.algorithm == "Tree":
            algorithms.tree_all_reduce(self.result, self.scratch)
        else:
            dist.all_reduce(self.result)

    def _all_gather(self, in_place: bool) -> None:
        if self.algorithm == DEFAULT:
            _all_gather(self.result, self.source)
            return
        if not in_place:
            self.result[self.own] = self.source
        algorithms.ring_all_gather(self.result)

    def _reduce_scatter(self, in_place: bool) -> None:
        if self.algorithm == DEFAULT:
            _reduce_scatter(self.result, self.source)
        elif in_place:
            algorithms.ring_reduce_scatter(self.source, self.scratch)
        else:
            working, scratch = self.scratch.tensor_split(2)
            algorithms.ring_reduce_scatter(working.copy_(self.source), scratch)
            self.result.copy_(working[self.own])

    def _all_to_all(self, in_place: bool) -> None:
        # No backend can exchange within one buffer.
        dist.all_to_all_single(self.result, self.source.clone() if in_place else self.source)

    def _broadcast(self, in_place: bool) -> None:
        if self.rank == 0 and not in_place:
            self.result.copy_(self.source)
        if self.algorithm == DEFAULT:
            dist.broadcast(self.result, 0)
        else:
            algorithms.ring_broadcast(self.result)
