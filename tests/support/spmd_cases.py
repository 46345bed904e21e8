"""Graphs in which rank 1 of four deviates, either by a real mismatch or harmlessly."""

from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

ops = torch.ops._c10d_functional
WORLD_SIZE = 4
ODD_RANK = 1


class Mesh(NamedTuple):
    """The names of one rank's process groups in a mesh of 2 × 2."""

    row: str
    column: str
    world: str
    second_world: str


class Case(NamedTuple):
    is_mismatch: bool
    graph: fx.GraphModule


def mesh(rank):
    """Create all groups of the mesh, as every rank must, and name those of this rank."""
    rows = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    columns = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    return Mesh(
        row=rows[rank // 2].group_name,
        column=columns[rank % 2].group_name,
        world=dist.group.WORLD.group_name,
        second_world=dist.new_group().group_name,
    )


def reduced(x, group, op="sum"):
    return ops.wait_tensor(ops.all_reduce(x, op, group))


def broadcast(x, root, group):
    return ops.wait_tensor(ops.broadcast(x, root, group))


def _reduce_both(first_group, second_group):
    return lambda x, y: reduced(x, first_group) + reduced(y, second_group)


def _mismatched_functions(rank, groups):
    row, column, world, second_world = groups

    def pick(usual, deviant):
        return deviant if rank == ODD_RANK else usual

    return {
        "reduce op": lambda x, y: reduced(x, world, pick("sum", "max")),
        "group": lambda x, y: reduced(x, pick(row, column)),
        "group size": lambda x, y: reduced(x, pick(row, world)),
        "order across groups": pick(_reduce_both(row, column), _reduce_both(column, row)),
        "order across groups of the same ranks": pick(
            _reduce_both(world, second_world), _reduce_both(second_world, world)
        ),
        "broadcast root": lambda x, y: broadcast(x, pick(0, 1), world),
        "kind of collective": pick(
            lambda x, y: reduced(x, world), lambda x, y: broadcast(x, 0, world)
        ),
        "missing collective": pick(lambda x, y: reduced(x, world), lambda x, y: x + 0),
        "collective on another tensor": lambda x, y: reduced(pick(x, y), world),
        "operand order": pick(lambda x, y: x - y, lambda x, y: y - x),
        "another op": pick(lambda x, y: x.sin(), lambda x, y: x.cos()),
        "an extra node": pick(
            lambda x, y: reduced(x, world), lambda x, y: reduced(x.relu(), world)
        ),
        "reduced dimension": lambda x, y: x.sum(pick(0, 1)),
        "cond body": lambda x, y: torch.cond(
            x.sum() > 0, pick(lambda z: z.sin(), lambda z: z.cos()), lambda z: z + 1, (y,)
        ),
        "output of a pair": lambda x, y: torch.var_mean(x, 0)[pick(0, 1)] * 2,
    }


def _mismatched_inputs(groups):
    """For each case, a function that all ranks share, and the odd rank's inputs."""

    def reduce_first(x, y):
        return reduced(x, groups.world)

    x, y = _usual_inputs()
    return {
        "input shape with equal outputs": (
            lambda x, y: x @ y,
            (torch.ones(8, 4), torch.ones(4, 8)),
        ),
        "dtype": (reduce_first, (x.half(), y)),
        "input strides": (lambda x, y: x @ y, (x.t(), y)),
        "uneven shards": (reduce_first, (torch.ones(7, 8), y)),
    }


def _harmless_functions(rank, groups):
    first_token = 100 * rank
    return {
        "identical graphs": lambda x, y: reduced(x @ y, groups.world),
        "own mesh groups": _reduce_both(groups.row, groups.column),
        "slice offsets": lambda x, y: x[2 * rank : 2 * rank + 2] * 2,
        "selected row": lambda x, y: x[rank] * 2,
        "index of the own shard": lambda x, y: x.chunk(4)[rank] * 2,
        "vocabulary-parallel bounds": lambda x, y: (
            (x >= first_token) & (x < first_token + 100)
        ).float(),
        "rank-dependent scale": lambda x, y: torch.add(x, y, alpha=rank) * (rank + 0.5),
        "names of the inputs": (lambda a, b: a + b) if rank == ODD_RANK else (lambda x, y: x + y),
    }


def _harmless_graphs(rank, groups):
    """The cases that need another tracer, or a change after tracing."""
    unpicklable = _trace(lambda x, y: reduced(x, groups.world), _usual_inputs())
    first_node = next(iter(unpicklable.graph.nodes))
    first_node.meta["hook"] = lambda: rank
    return {
        "metadata that cannot be pickled": unpicklable,
        "a target that is no ATen op": fx.symbolic_trace(lambda x: torch.sin(x)),
        "device index": fx.symbolic_trace(lambda x: x.to(torch.device("cuda", rank))),
    }


def _usual_inputs():
    return torch.ones(8, 8), torch.ones(8, 8)


def _trace(function, inputs):
    return make_fx(function, tracing_mode="fake")(*inputs)


def graphs(rank, groups):
    """Trace every case as this rank sees it, and return the cases by name."""
    cases = {}
    for name, function in _mismatched_functions(rank, groups).items():
        cases[name] = Case(is_mismatch=True, graph=_trace(function, _usual_inputs()))
    for name, (function, odd_inputs) in _mismatched_inputs(groups).items():
        inputs = odd_inputs if rank == ODD_RANK else _usual_inputs()
        cases[name] = Case(is_mismatch=True, graph=_trace(function, inputs))
    for name, function in _harmless_functions(rank, groups).items():
        cases[name] = Case(is_mismatch=False, graph=_trace(function, _usual_inputs()))
    for name, graph in _harmless_graphs(rank, groups).items():
        cases[name] = Case(is_mismatch=False, graph=graph)
    return cases
