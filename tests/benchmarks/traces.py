"""Ingesting a large trace and loading its estimator, beside PyTorch's profile-guided estimator.

    python tests/benchmarks/traces.py CORPUS

It writes 3.4 GB of temporary files.
"""

import gzip
import re
import sys
import tempfile
import timeit
from pathlib import Path

from measuring import cost, show

from treering import Estimator
from treering.estimators.build import build_estimator
from treering.estimators.points import op_points, trace_points
from treering.traces import schemas
from treering.traces.dataset import gather_batches, ingest_batch
from treering.traces.match import match_ranks

SHIFTED = re.compile(
    rb'("(?:ts|External id|correlation|id|Ev Idx|Python id|Python parent id)": )(\d+)'
)
PGE = "from torch._inductor.fx_passes.profile_guided_estimation import ProfileData"


def grow(source, out, repeats):
    """Repeat a real trace with shifted ids and times."""
    text = gzip.decompress(source.read_bytes())
    start, end = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"\n  {")
    parts = SHIFTED.split(text[start:end])
    values = [
        (int(value), key == b'"ts": ') for key, value in zip(parts[1::3], parts[2::3], strict=True)
    ]
    times = [value for value, is_time in values if is_time]
    span = max(times) - min(times) + 1000
    with out.open("wb") as file:
        file.write(text[:start])
        for repeat in range(repeats):
            parts[2::3] = [
                b"%d" % (value + repeat * (span if is_time else 10**6)) for value, is_time in values
            ]
            file.write(b"".join(parts).replace(b"ProfilerStep#", b"ProfilerStep#%d" % (repeat + 1)))
        file.write(text[end:])
    return str(out)


def build_tables(trace, folder):
    ingest_batch([trace], folder / "batch")
    schemas.TRACES.write(
        gather_batches([folder / "batch"], folder, origin="imported").traces, folder / "traces.csv"
    )
    matched = match_ranks(schemas.COLLECTIVES.read(folder / "collectives"))
    schemas.INSTANCES.write(matched.instances, folder / "instances.parquet")
    schemas.ARRIVALS.write(matched.arrivals, folder / "arrivals.parquet")
    build_estimator(trace_points("t", folder, None), op_points("t", folder), folder / "tables")
    return str(folder / "tables")


def time_lookups(tables):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    from treering.pytorch import private

    def step(a, b, c):
        ops, name = private.functional_collectives, torch.distributed.group.WORLD.group_name
        return a @ b, c @ b, ops.all_reduce(a, "sum", name)

    estimator = Estimator.load(tables)
    with private.fake_world(0, 8):
        inputs = [
            torch.ones(shape, dtype=torch.bfloat16)
            for shape in ((10, 1000), (1000, 512), (77, 1000))
        ]
        for node in list(make_fx(step, tracing_mode="fake")(*inputs).graph.nodes)[3:6]:
            seconds = (
                min(timeit.repeat(lambda node=node: estimator(node), number=2000, repeat=3)) / 2000
            )
            print(
                f"lookup of {node.target} ({estimator.estimate(node).basis}): "
                f"{seconds * 1e6:.1f} µs"
            )


if __name__ == "__main__":
    source = Path(sys.argv[1], "traces/mi300_ddp_2026/rank0.json.gz")
    with tempfile.TemporaryDirectory() as scratch:
        trace = grow(source, Path(scratch, "trace.json"), 18)
        setup = "from treering import ingest_trace"
        theirs = show("ProfileData.load, 310 MB", cost(PGE, f"ProfileData().load({trace!r})", 3))
        ours = show("ingest_trace, 310 MB", cost(setup, f"ingest_trace({trace!r}, {scratch!r})", 3))
        print(
            f"{theirs['cpu_s'] / ours['cpu_s']:.1f}× faster in "
            f"1/{theirs['peak_MB'] / ours['peak_MB']:.1f} of the memory"
        )
        tables = build_tables(trace, Path(scratch))
        load = show(
            "Estimator.load",
            cost("from treering import Estimator", f"Estimator.load({tables!r})", 3),
        )
        print(f"{theirs['cpu_s'] / load['cpu_s']:.0f}× faster than ProfileData.load")
        time_lookups(tables)
        trace = grow(source, Path(scratch, "trace.json"), 180)
        large = show("ingest_trace, 3.1 GB", cost(setup, f"ingest_trace({trace!r}, {scratch!r})"))
        print(f"{large['cpu_s'] / ours['cpu_s']:.1f}× the time for 10× the size")
