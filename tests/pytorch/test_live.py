import logging
import time

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from support import spmd_cases
from support.ranks import spawn
from treering import SpmdError, check_spmd


def graph(op="sum"):
    group = dist.group.WORLD.group_name
    return make_fx(lambda x: spmd_cases.reduced(x, group, op), tracing_mode="fake")(torch.ones(4))


def raised(module, **options):
    try:
        check_spmd(module, on_mismatch="raise", **options)
    except SpmdError as error:
        return str(error)


def scenarios(rank):
    last, logged, found = dist.get_world_size() - 1, [], {}
    handler = logging.Handler()
    handler.emit = lambda record: logged.append(record.getMessage())
    logging.getLogger("treering").addHandler(handler)
    same, odd_last, odd_first = (
        graph(),
        graph("max" if rank == last else "sum"),
        graph("max" if rank == 0 else "sum"),
    )
    with FakeTensorMode():
        found["match"] = check_spmd(same)
    found["warn"] = [check_spmd(odd_last), *logged]
    found["raise"] = raised(odd_last)
    found["first"] = raised(odd_first)
    found["symbolic"] = check_spmd(torch.fx.symbolic_trace(lambda x: torch.sin(x)))
    if last + 1 == spmd_cases.WORLD_SIZE:
        cases = spmd_cases.graphs(rank, spmd_cases.mesh(rank))
        found["misjudged"] = [
            name for name, (odd, module) in cases.items() if check_spmd(module) == odd
        ]
    dist.barrier()
    start = time.monotonic()
    found["absent"] = (
        [raised(same, timeout_s=1), time.monotonic() - start] if rank != last else None
    )
    dist.barrier()
    found["after_a_missed_check"] = check_spmd(same)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("world_size", [2, 4])
def test_live_ranks(tmp_path, world_size):
    results, last = spawn(scenarios, world_size, tmp_path), world_size - 1
    for found in results:
        assert found["match"]
        assert found["symbolic"]
        assert found.get("misjudged", []) == []
        assert found["after_a_missed_check"]
        assert found["warn"] == [False, found["raise"]]
        assert f"rank {last} differs" in found["raise"]
        assert ("rank 0 differs" if world_size > 2 else "No graph has a majority") in found["first"]
    for text, seconds in (found["absent"] for found in results[:last]):
        assert f"rank {last} did not arrive within 1 s" in text
        assert seconds < 30  # PyTorch's own check would wait 30 minutes.


def test_one_rank_has_nothing_to_check():
    assert check_spmd(torch.fx.symbolic_trace(lambda x: x + 1))
