"""Graphs in which rank 1 of four deviates: by a real mismatch, or harmlessly."""

import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx

ops = torch.ops._c10d_functional
WORLD_SIZE = 4


def mesh(rank):
    """The names of this rank's groups: a row, a column, the world, and a second world."""
    rows, columns = (
        [dist.new_group(r) for r in axis] for axis in ([[0, 1], [2, 3]], [[0, 2], [1, 3]])
    )
    return [
        group.group_name
        for group in (rows[rank // 2], columns[rank % 2], dist.group.WORLD, dist.new_group())
    ]


def reduced(x, group, op="sum"):
    return ops.wait_tensor(ops.all_reduce(x, op, group))


def cases(rank, groups):
    """Each is (whether it is a mismatch, a function, its inputs)."""
    row, column, world, twin = groups
    odd, x, y = rank == 1, torch.ones(8, 8), torch.ones(8, 8)

    def pick(usual, deviant):
        return deviant if odd else usual

    def two(first, second):
        return lambda x, y: reduced(x, first) + reduced(y, second)

    def unpicklable(x, y):
        return reduced(x, world)

    mismatches = {
        "reduce op": lambda x, y: reduced(x, world, pick("sum", "max")),
        "group": lambda x, y: reduced(x, pick(row, column)),
        "group size": lambda x, y: reduced(x, pick(row, world)),
        "order across groups": pick(two(row, column), two(column, row)),
        "order across groups of the same ranks": pick(two(world, twin), two(twin, world)),
        "broadcast root": lambda x, y: ops.wait_tensor(ops.broadcast(x, pick(0, 1), world)),
        "kind of collective": pick(
            lambda x, y: reduced(x, world), lambda x, y: ops.wait_tensor(ops.broadcast(x, 0, world))
        ),
        "missing collective": pick(lambda x, y: reduced(x, world), lambda x, y: x + 0),
        "collective on another tensor": lambda x, y: reduced(pick(x, y), world),
        "operand order": pick(lambda x, y: x - y, lambda x, y: y - x),
        "another op": lambda x, y: pick(x.sin, x.cos)(),
        "an extra node": lambda x, y: reduced(x.relu() if odd else x, world),
        "reduced dimension": lambda x, y: x.sum(pick(0, 1)),
        "cond body": lambda x, y: torch.cond(
            x.sum() > 0, pick(lambda v: v.sin(), lambda v: v.cos()), lambda v: v + 1, (y,)
        ),
        "output of a pair": lambda x, y: torch.var_mean(x, 0)[pick(0, 1)] * 2,
    }
    other_inputs = {
        "input shape with equal outputs": (
            lambda x, y: x @ y,
            pick((x, y), (torch.ones(8, 4), torch.ones(4, 8))),
        ),
        "dtype": (lambda x, y: reduced(x, world), pick((x, y), (x.half(), y))),
        "input strides": (lambda x, y: x @ y, pick((x, y), (x.t(), y))),
        "uneven shards": (lambda x, y: reduced(x, world), pick((x, y), (torch.ones(7, 8), y))),
    }
    harmless = {
        "identical graphs": lambda x, y: reduced(x @ y, world),
        "own mesh groups": two(row, column),
        "slice offsets": lambda x, y: x[2 * rank : 2 * rank + 2] * 2,
        "selected row": lambda x, y: x[rank] * 2,
        "index of the own shard": lambda x, y: x.chunk(4)[rank] * 2,
        "vocabulary-parallel bounds": lambda x, y: (
            (x >= 100 * rank) & (x < 100 * rank + 100)
        ).float(),
        "rank-dependent scale": lambda x, y: torch.add(x, y, alpha=rank) * (rank + 0.5),
        "names of the inputs": pick(lambda x, y: x + y, lambda a, b: a + b),
        "metadata that cannot be pickled": unpicklable,
    }
    return {
        **{name: (True, function, (x, y)) for name, function in mismatches.items()},
        **{name: (True, *case) for name, case in other_inputs.items()},
        **{name: (False, function, (x, y)) for name, function in harmless.items()},
    }


def graphs(rank, groups):
    """By name: whether it is a mismatch, and this rank's graph."""
    found = {}
    for name, (is_mismatch, function, inputs) in cases(rank, groups).items():
        found[name] = (is_mismatch, make_fx(function, tracing_mode="fake")(*inputs))
    next(iter(found["metadata that cannot be pickled"][1].graph.nodes)).meta["hook"] = lambda: rank
    symbolic = torch.fx.symbolic_trace(lambda x: torch.sin(x))
    found["a target that is no ATen op"] = (False, symbolic)
    found["device index"] = (
        False,
        torch.fx.symbolic_trace(lambda x: x.to(torch.device("cuda", rank))),
    )
    return found
