"""The buffers of the torch runner, in one process that pretends to be a rank."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist

from treering.measure.workers.cases import Case


@pytest.fixture
def make_case(monkeypatch):
    def make(collective, rank, world_size=3):
        monkeypatch.setattr(dist, "get_rank", lambda: rank)
        monkeypatch.setattr(dist, "get_world_size", lambda: world_size)
        return Case(
            collective=collective,
            algorithm="default",
            elements=64 * world_size,
            dtype=torch.float32,
            device=torch.device("cpu"),
            in_place=False,
        )

    return make


def test_an_all_to_all_is_right_only_with_each_part_in_its_place(make_case):
    cases = [make_case("all_to_all", rank) for rank in range(3)]
    receiver = cases[1]
    parts = [case.source[receiver.rank_part] for case in cases]
    assert receiver.count_wrong_elements() == 3 * 64  # Nothing has arrived.

    receiver.result.copy_(torch.cat(parts))
    assert receiver.count_wrong_elements() == 0

    parts.reverse()
    receiver.result.copy_(torch.cat(parts))
    assert receiver.count_wrong_elements() == 2 * 64


def test_buffers_are_freed_without_waiting_for_the_garbage_collector(make_case):
    """Otherwise the buffers of earlier sizes pile up, and a long sweep runs out of memory."""
    gc.disable()
    try:
        case = make_case("all_reduce", rank=0)
        call = case.make_call()
        buffer = weakref.ref(case.result)
        del case, call
        assert buffer() is None
    finally:
        gc.enable()
