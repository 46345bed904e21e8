"""Made-up profiler traces. Times are in microseconds, and `at` is a time on the host."""

import json
from itertools import count

_correlations = count(1)


def event(cat, name, ts, dur, tid=1, pid=100, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def shapes(*dims, dtype="float"):
    """The arguments of an op whose inputs are tensors of these shapes."""
    return {"Input Dims": [list(shape) for shape in dims], "Input type": [dtype] * len(dims)}


def launched(name, at, start, dur, launch="cudaLaunchKernel", cat="kernel", stream=7, **args):
    """A kernel launch at `at` on the host, and its work on the device."""
    correlation = next(_correlations)
    return [
        event("cuda_runtime", launch, at, 1, correlation=correlation),
        event(cat, name, start, dur, tid=stream, pid=0, correlation=correlation, **args),
    ]


def matmul(at, start, dur, m=8, k=8, n=8):
    return [
        event("cpu_op", "aten::mm", at, 5, **shapes([m, k], [k, n])),
        *launched("gemm", at + 1, start, dur),
    ]


def comm_args(name="allreduce", elements=256, ranks=(0, 1), out=None, **more):
    """The arguments that describe a collective. `out` is the number of output elements."""
    return {
        "Collective name": name,
        "In msg nelems": elements,
        "Out msg nelems": out or elements,
        "dtype": "Float",
        "Group size": len(ranks),
        "Process Group Ranks": json.dumps(list(ranks)),
        **more,
    }


def collective(start, dur, **options):
    """An NCCL kernel that describes itself, and its launch. `options` go to `comm_args`."""
    return launched(
        "ncclDevKernel_Generic", start - 2, start, dur, stream=20, **comm_args(**options)
    )


def trace(events, rank=0, world_size=2, indent=None, info=None, **top_level_keys):
    """The text of a trace file. `info` adds keys to `distributedInfo`."""
    distributed_info = {"backend": "nccl", "rank": rank, "world_size": world_size, **(info or {})}
    document = {
        "distributedInfo": distributed_info,
        "deviceProperties": [{"id": 0, "name": "NVIDIA H100"}],
        "traceEvents": events,
        **top_level_keys,
    }
    return json.dumps(document, indent=indent)


# A little of everything, with text that looks like the gap between two events.
SAMPLE_EVENTS = [
    event("user_annotation", "ProfilerStep#3", 0, 100),
    event("cpu_op", "aten::linear", 9, 20, **shapes([8, 8], [8, 8])),
    *matmul(10, 40, 7),
    *launched("bias", 20, 50, 2),
    event("python_function", 'odd },{"ph": "X" ] é', 1, 1, nested=[{"a": 1}, {"ph": "X"}]),
    {"ph": "M", "name": "thread_name", "pid": "Spans", "tid": 0, "args": {"name": "x"}},
    *collective(60, 9),
]
SAMPLE_TEXT = trace(SAMPLE_EVENTS, indent=2, baseTimeNanoseconds=10**18, traceName="a]b")
