"""Why a device idles."""

import numpy as np
import pytest

from support.traces import event, launched, matmul, trace
from treering.traces.breakdown import break_down
from treering.traces.spans import Spans

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


@pytest.fixture
def idle_us(gather, write, tmp_path):
    """The idle time by cause and host op. It must add up to that of the steps."""

    def idle_us(*events):
        gathered = gather([write(trace(list(events)))])
        idle = break_down(tmp_path / "job", gathered.traces, gathered.steps).idle
        assert idle.time_us.sum() == pytest.approx(gathered.steps.idle_us.sum())
        return idle.fillna("").groupby(["cause", "host_op"]).time_us.sum().to_dict()

    return idle_us


def test_a_loader_costs_only_the_part_that_the_gpu_does_not_cover(idle_us):
    idle = idle_us(
        *matmul(0, 0, 3000), event("user_annotation", LOADER, 10, 4990), *matmul(5000, 5020, 10)
    )
    assert idle == {("data_loader", LOADER): 2000, ("launch", "aten::mm"): 20}


def test_a_loader_on_a_thread_that_fetches_ahead_is_not_blamed(idle_us):
    ahead = event("user_annotation", LOADER, 0, 400, tid=2)
    assert idle_us(*matmul(0, 0, 10), ahead, *matmul(400, 410, 10)) == {("launch", "aten::mm"): 400}


def test_a_synchronisation_costs_no_more_than_the_host_waited(idle_us):
    idle = idle_us(
        *matmul(0, 0, 2010),
        event("cpu_op", "aten::item", 10, 2010),
        event("cpu_op", "aten::_local_scalar_dense", 11, 2008),
        event("cuda_runtime", "cudaStreamSynchronize", 15, 2000),
        event("user_annotation", "log_metrics", 2030, 9000),
        *matmul(12_000, 12_010, 10),
    )
    assert idle == {("synchronisation", "aten::item"): 2000, ("host_work", "log_metrics"): 8000}


def test_a_kernel_that_was_launched_in_time_does_not_blame_the_host(idle_us):
    loader = event("user_annotation", LOADER, 30, 9000)
    idle = idle_us(*matmul(0, 0, 100), *matmul(10, 102, 98), *matmul(20, 9000, 100), loader)
    assert idle == {("queued", "aten::mm"): 2, ("unknown", "aten::mm"): 8800}


def test_a_wait_for_work_from_before_the_recording_blames_nothing(idle_us):
    wait = event("cuda_runtime", "hipMemcpyWithStream", 10, 50_000)
    idle = idle_us(*launched("fill", 0, 0, 2), wait, *matmul(50_010, 50_020, 40_000))
    assert set(idle) == {("unknown", "aten::mm")}


def test_without_launches_the_cause_is_unknown(idle_us):
    kernels = [event("kernel", "gemm", start, 10, tid=7, pid=0) for start in (0, 50)]
    assert idle_us(*kernels) == {("unknown", ""): 40}


@pytest.mark.parametrize("seed", range(20))
def test_spans_agree_with_counting_on_a_grid(seed):
    random = np.random.default_rng(seed)

    def draw(count):
        starts = random.integers(0, 80, count).astype(float)
        return Spans(starts, starts + random.integers(0, 15, count))

    spans = draw(random.integers(0, 12))
    others = draw(10)
    is_covered = np.zeros(100, bool)
    for start, end in zip(*spans, strict=True):
        is_covered[int(start) : int(end)] = True
    overlaps = [is_covered[int(start) : int(end)].sum() for start, end in zip(*others, strict=True)]
    assert spans.overlap_us(others) == pytest.approx(overlaps)
    assert spans.gaps(10, 70)[0].lengths_us.sum() == (~is_covered[10:70]).sum()
    for start, end, found in zip(*others, spans.innermost(others), strict=True):
        shared = np.minimum(spans.ends_us, end) - np.maximum(spans.starts_us, start)
        if found >= 0:
            assert shared[found] >= (end - start) / 2
        else:
            assert not (shared > (end - start) / 2).any()
