"""Made-up profiler traces."""

import json
from itertools import count

_ids = count(1)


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
    return {"Input Dims": [list(d) for d in dims], "Input type": [dtype] * len(dims)}


def launched(name, at, start, dur, launch="cudaLaunchKernel", cat="kernel", stream=7, **args):
    """A launch at `at` on the host, and its work on the device."""
    correlation = next(_ids)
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
    return launched(
        "ncclDevKernel_Generic", start - 2, start, dur, stream=20, **comm_args(**options)
    )


def trace(events, rank=0, world_size=2, indent=None, **top):
    info = {"backend": "nccl", "rank": rank, "world_size": world_size, **top.pop("info", {})}
    document = {
        "distributedInfo": info,
        "deviceProperties": [{"id": 0, "name": "NVIDIA H100"}],
        "traceEvents": events,
        **top,
    }
    return json.dumps(document, indent=indent)
