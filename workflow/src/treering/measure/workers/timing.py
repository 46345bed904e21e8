"""Time the calls of a collective, on a CPU or on a GPU."""

import time
from collections.abc import Callable

import torch

from treering.measure.workers.connect import Worker
from treering.pytorch.private import spin_gpu

# The GPU is held for twice the time that Python should need to queue the calls. Its clock is taken
# to be fast, as a slower one only holds it longer. Neither is tuned.
_HOLD_MARGIN = 2
_GPU_CYCLES_PER_S = 2.5e9


def time_calls_us(call: Callable[[], None], iterations: int, worker: Worker) -> float:
    """The mean time of a call on this rank. All ranks must call this."""
    if worker.device.type == "cuda":
        return _time_on_gpu_us(call, iterations, worker)
    worker.barrier()
    start_s = time.perf_counter()
    for _ in range(iterations):
        call()
    return (time.perf_counter() - start_s) / iterations * 1e6


def _time_on_gpu_us(call: Callable[[], None], iterations: int, worker: Worker) -> float:
    """Queue all calls while the GPU is held, so that it never waits for Python between two."""
    start_s = time.perf_counter()
    call()
    queueing_s = time.perf_counter() - start_s
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    worker.synchronize()
    worker.barrier()

    spin_gpu(round(_HOLD_MARGIN * (iterations + 1) * queueing_s * _GPU_CYCLES_PER_S))
    call()  # Not timed. The ranks get here at different times, and this lines their GPUs up.
    start.record()
    for _ in range(iterations):
        call()
    end.record()
    worker.synchronize()
    return float(start.elapsed_time(end)) / iterations * 1e3
