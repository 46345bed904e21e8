"""Estimators from made-up points."""

from treering.estimators.build import build_estimator
from treering.estimators.points import op_point
from treering.estimators.schemas import COLLECTIVE_POINTS, OP_POINTS
from treering.ops.calls import Tensor, op_call

LABELS = {
    "source": "sweep test",
    "backend": "gloo",
    "device": "CPU",
    "origin": "imported",
    "time_kind": "cpu",
}
SIZES = [4**power for power in range(2, 15)]


def collective_rows(
    latency_us=20.0, GBs=10.0, collective="all_reduce", world_size=2, nodes=1, sizes=SIZES, **more
):
    point = {
        "collective": collective,
        "world_size": world_size,
        "nodes": nodes,
        "samples": 5,
        "includes_waiting": False,
    }
    return [
        {**LABELS, **point, "size_bytes": s, "time_us": latency_us + s / GBs / 1e3, **more}
        for s in sizes
    ]


def contiguous(*shape, dtype="float32"):
    strides, step = [], 1
    for length in reversed(shape):
        strides, step = [step, *strides], step * length
    return Tensor(shape, tuple(strides), dtype)


def op_row(name, tensors, time_us, options=()):
    return {**LABELS, **op_point(op_call(name, tensors, list(options)), [time_us] * 10)}


def write_estimator(folder, collectives=(), ops=()):
    build_estimator(COLLECTIVE_POINTS.from_rows(collectives), OP_POINTS.from_rows(ops), folder)
    return folder
