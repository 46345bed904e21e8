"""A small transformer's training step, with its collectives written out.

The same function runs under the profiler and is traced into a graph, so that the two match.
"""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import functional

from treering.config.transformer import Transformer
from treering.pytorch.private import functional_collectives as _ops

_LEARNING_RATE = 0.01

Group = tuple[str, int]  # Name and size.


def all_reduce(tensor: torch.Tensor, group: Group) -> torch.Tensor:
    result: torch.Tensor = _ops.wait_tensor(_ops.all_reduce(tensor.contiguous(), "sum", group[0]))
    return result


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, group: Group) -> Any:
        ctx.group = group
        return _ops.wait_tensor(_ops.all_gather_into_tensor(shard, group[1], group[0]))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        name, size = ctx.group
        return _ops.wait_tensor(_ops.reduce_scatter_tensor(gradient, "sum", size, name)), None


class _SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Group) -> Any:
        ctx.group = group
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return all_reduce(gradient, ctx.group), None


class _SumValue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Group) -> Any:
        return all_reduce(tensor, group)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


def _own_group(groups: list[list[int]]) -> Group:
    if len(groups[0]) == 1:
        return "", 1
    own: Any = (
        dist.group.WORLD if len(groups) == 1 else dist.new_subgroups_by_enumeration(groups)[0]
    )
    return own.group_name, len(groups[0])


class TrainingStep:
    """Each block's weights are one flat tensor, as in FSDP. Needs a default process group."""

    def __init__(self, config: Transformer) -> None:
        self.config = config
        world, split = dist.get_world_size(), config.tensor_parallel
        self.tensor_group = _own_group([list(range(r, r + split)) for r in range(0, world, split)])
        self.data_group = _own_group([list(range(r, world, split)) for r in range(split)])
        self.shards = self.data_group[1] if config.data_parallel == "sharded" else 1
        width, part = config.width, config.width // split
        norm: list[tuple[int, ...]] = [(width,), (width,)]
        block = [
            *norm,
            (3 * part, width),
            (width, part),
            *norm,
            (4 * part, width),
            (width, 4 * part),
        ]
        table = (config.vocabulary, width)
        self.units: list[list[tuple[int, ...]]] = [
            [table],
            *[block] * config.layers,
            [*norm, table],
        ]

    def example_inputs(self, device: torch.device | str) -> tuple[list[torch.Tensor], torch.Tensor]:
        config, dtype = self.config, getattr(torch, self.config.dtype)
        weights = [
            (0.02 * torch.randn(-(-sum(map(math.prod, unit)) // self.shards), device=device))
            .to(dtype)
            .requires_grad_()
            for unit in self.units
        ]
        shape = (config.batch, config.sequence + 1)
        return weights, torch.randint(config.vocabulary, shape, device=device)

    def __call__(
        self, weights: list[torch.Tensor], tokens: torch.Tensor
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The loss and the updated weights."""
        hidden = functional.embedding(tokens[:, :-1], self._unpack(weights, 0)[0])
        for unit in range(1, len(weights) - 1):
            hidden = self._block(hidden, self._unpack(weights, unit))
        scale, shift, head = self._unpack(weights, len(weights) - 1)
        logits = functional.linear(functional.layer_norm(hidden, scale.shape, scale, shift), head)
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, weights)
        rate = _LEARNING_RATE / self.data_group[1]
        with torch.no_grad():
            return loss, [w.add(g, alpha=-rate) for w, g in zip(weights, gradients, strict=True)]

    def _unpack(self, weights: list[torch.Tensor], unit: int) -> list[torch.Tensor]:
        flat, shapes = weights[unit], self.units[unit]
        if self.data_group[1] > 1:
            flat = (_Gather if self.shards > 1 else _SumGradient).apply(flat, self.data_group)
        lengths = [math.prod(shape) for shape in shapes]
        padding = [flat.numel() - sum(lengths)] if flat.numel() > sum(lengths) else []
        pieces = flat.split_with_sizes(lengths + padding)
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=False)]

    def _block(self, hidden: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        scale1, shift1, qkv, out, scale2, shift2, up, down = weights
        heads = self.config.heads // self.config.tensor_parallel
        projected = functional.linear(self._enter(hidden, scale1, shift1), qkv)
        query, key, value = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self._leave(functional.linear(attended.transpose(1, 2).flatten(2), out))
        inner = functional.gelu(functional.linear(self._enter(hidden, scale2, shift2), up))
        return hidden + self._leave(functional.linear(inner, down))

    def _enter(
        self, hidden: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor
    ) -> torch.Tensor:
        normed = functional.layer_norm(hidden, scale.shape, scale, shift)
        return _SumGradient.apply(normed, self.tensor_group) if self.tensor_group[1] > 1 else normed

    def _leave(self, partial: torch.Tensor) -> torch.Tensor:
        return _SumValue.apply(partial, self.tensor_group) if self.tensor_group[1] > 1 else partial
