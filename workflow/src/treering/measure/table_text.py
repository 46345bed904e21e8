"""Print timings in the layout of nccl-tests, under a banner that says they are treering's."""

from collections.abc import Sequence
from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES, SHARDED, bus_factor
from treering.measure.launches import SweepLaunch
from treering.measure.machine import package_version


class Timing(NamedTuple):
    time_us: float
    wrong: int


class RankInfo(NamedTuple):
    host: str
    pid: int
    device_index: int
    device: str


def header(launch: SweepLaunch, ranks: Sequence[RankInfo], **facts: object) -> str:
    described = " ".join(f"{name}={value}" for name, value in facts.items())
    half = f"{'time':>12} {'algbw':>9} {'busbw':>9} {'#wrong':>7}"
    units = f"{'(us)':>12} {'(GB/s)':>9} {'(GB/s)':>9} {'':>7}"
    lines = [
        f"# treering {package_version('treering')} {launch.runner} runner (not nccl-tests) "
        f"algorithm={launch.algorithm} {described}",
        f"# Collective test starting: {launch.collective}",
        f"# nThread 1 nGpus 1 minBytes {launch.sizes[0]} maxBytes {launch.sizes[-1]} "
        f"warmup iters: {launch.warmup} iters: {launch.iterations} validation: 1",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid {info.pid:6} on {info.host} "
            f"device {info.device_index:2} [-] {info.device}"
            for rank, info in enumerate(ranks)
        ),
        "#",
        f"#{'out-of-place':>78}{'in-place':>39}",
        f"#{'size':>11} {'count':>12} {'type':>9} {'redop':>6} {'root':>5} {half} {half}",
        f"#{'(B)':>11} {'(elements)':>12} {'':>22} {units} {units}".rstrip(),
    ]
    return "\n".join(lines)


def row(launch: SweepLaunch, size_bytes: int, *halves: Timing) -> str:
    parts = launch.world_size if launch.collective in SHARDED else 1
    count = size_bytes // DTYPE_BYTES[launch.dtype] // parts
    redop = "sum" if "reduce" in launch.collective else "none"
    root = 0 if launch.collective == "broadcast" else -1
    text = f"{size_bytes:12} {count:12} {launch.dtype:>9} {redop:>6} {root:5}"
    for time_us, wrong in halves:
        algbw = size_bytes / time_us / 1e3
        busbw = algbw * bus_factor(launch.collective, launch.world_size)
        text += f" {time_us:12.3f} {algbw:9.3f} {busbw:9.3f} {wrong:7}"
    return text


def footer(failed_checks: int) -> str:
    return f"# Out of bounds values : {failed_checks} {'FAILED' if failed_checks else 'OK'}\n#"
