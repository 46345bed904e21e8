"""Time single ops on this machine, as the profiler would see them."""

import json
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from treering.core.files import write_text
from treering.measure.launches import OPS_FILE, OpsLaunch
from treering.measure.processes import die_with_parent
from treering.measure.workers.start import Rank, run_ranks
from treering.pytorch.rebuild import call_arguments, geometry, resolve_target

_CAST = "prims.convert_element_type.default"
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 30
_BUDGET_S = 0.2  # For each op, once it has its fewest samples.


def run_ops(launch: OpsLaunch, rank: Rank) -> None:
    """In a worker, since made-up inputs can crash a kernel or leave a GPU's context unusable."""
    context: Any = multiprocessing.get_context("spawn" if rank.device.type == "cuda" else "fork")
    results: list[dict[str, Any]] = []
    while len(results) < len(launch.ops):
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(
            target=_time_ops, args=(launch.ops[len(results) :], rank.device, writer)
        )
        worker.start()
        writer.close()
        with reader, suppress(EOFError):
            while True:
                results.append(reader.recv())
        worker.join()
        if worker.exitcode and len(results) < len(launch.ops):
            results.append({"error": f"it crashed on made-up inputs (status {worker.exitcode})"})
    write_text(json.dumps(results), rank.scratch / OPS_FILE)


def _time_ops(ops: list[dict[str, Any]], device: torch.device, pipe: Connection) -> None:
    die_with_parent()
    for op in ops:
        try:
            pipe.send({"times_us": _time(_prepare(op, device), device)})
        except Exception as error:  # Whatever an op raises, the others can still be timed.
            pipe.send({"error": " ".join(str(error).split())[:200]})
            if isinstance(error, torch.AcceleratorError):
                break
    os._exit(0)


def _prepare(op: Mapping[str, Any], device: torch.device) -> Callable[[], object]:
    def tensor(spec: Mapping[str, Any]) -> torch.Tensor:
        (shape, strides), dtype = geometry(spec), getattr(torch, spec["dtype"])
        span = (
            1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
            if math.prod(shape)
            else 0
        )
        # Zero is a valid index, and these floats are safe for a logarithm or a root.
        values = (
            torch.rand(span, device=device) + 0.5
            if dtype.is_floating_point
            else torch.zeros(span, device=device)
        )
        return values.to(dtype).as_strided(shape, strides)

    target = resolve_target(op["target"])
    if target is None:
        raise ValueError("the op is not registered in this process")
    args, kwargs = call_arguments(
        target, op["args"], {"tensor": tensor, "device": lambda _: device}
    )
    if op["target"] == _CAST:  # Its own form is written in Python, and would time that.
        return lambda: args[0].to(args[1], copy=True)
    return lambda: target(*args, **kwargs)


def _time(call: Callable[[], object], device: torch.device) -> list[float]:
    call()
    times_us: list[float] = []
    deadline = time.perf_counter() + _BUDGET_S
    while len(times_us) < _FEWEST_SAMPLES or (
        len(times_us) < _MOST_SAMPLES and time.perf_counter() < deadline
    ):
        times_us.append(_device_us(call, device) if device.type == "cuda" else _cpu_us(call))
    return times_us


def _cpu_us(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()  # Freeing it is no part of the op.
    elapsed = time.perf_counter() - start
    del result
    return elapsed * 1e6


def _device_us(call: Callable[[], object], device: torch.device) -> float:
    """The kernels' own time. CUDA events would add the gaps between their launches."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize(device)
    return float(sum(event.self_device_time_total for event in profiler.key_averages()))


if __name__ == "__main__":
    run_ranks(OpsLaunch, run_ops)
