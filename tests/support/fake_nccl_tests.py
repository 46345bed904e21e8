"""A stand-in for all_reduce_perf and its siblings. FAKE_NCCL_TESTS names how it misbehaves."""

import os
import stat
import sys
import time
from pathlib import Path

FLAGS = {
    "g": "ngpus",
    "b": "minbytes",
    "e": "maxbytes",
    "f": "stepfactor",
    "n": "iters",
    "w": "warmup_iters",
    "c": "check",
    "d": "datatype",
}


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("all_reduce", "all_gather", "broadcast"):
        program = folder / f"{name}_perf"
        code = (
            f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); "
            f"from support.fake_nccl_tests import main; main({name!r})"
        )
        program.write_text(f"#!{sys.executable}\n{code}\n")
        program.chmod(program.stat().st_mode | stat.S_IXUSR)
    return folder


def main(collective):
    from support import perf_logs

    mode = os.environ.get("FAKE_NCCL_TESTS", "")
    flags = FLAGS if mode == "old" else {**FLAGS, "N": "run_cycles", "a": "average"}
    given = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=False))
    if "--help" in sys.argv or any(flag[1:] not in flags for flag in given):
        print("USAGE:", *(f"\n\t[-{letter},--{name} <n>]" for letter, name in flags.items()))
        return
    ranks = 1 if mode == "no_mpi" else int(given["-g"]) * int(os.environ.get("FAKE_PROCESSES", 1))
    sizes = [int(given["-b"])]
    while sizes[-1] * int(given["-f"]) <= int(given["-e"]):
        sizes.append(sizes[-1] * int(given["-f"]))
    algorithm = os.environ.get("NCCL_ALGO", "Ring")
    if "NCCL_DEBUG_FILE" in os.environ:
        write_debug_log(collective, ranks, "Ring" if mode == "ignores_algo" else algorithm, sizes)
    print(perf_logs.opening(["node-a"] * ranks, collective) + perf_logs.HEADER, end="", flush=True)
    if mode == "hang":
        time.sleep(600)
    if mode == "fail":
        sys.exit("node-a: Test NCCL failure common.cu:1 'unhandled system error'")
    latency_us, GBs = (10, 20) if algorithm == "Tree" else (30, 40)
    for size in (sizes[:-1] if mode == "short" else sizes) * int(given.get("-N", 1)):
        size = size // (16 * ranks) * 16 * ranks if collective == "all_gather" else size
        print(
            perf_logs.row(
                size, latency_us + size / GBs / 1e3, ranks, collective, 7 * (mode == "wrong")
            ),
            end="",
        )
    print(perf_logs.FOOTER, end="")


def write_debug_log(collective, ranks, algorithm, sizes):
    from support import debug_logs

    start, name = debug_logs.prefix(0, ranks), collective.title().replace("_", "")
    protocol = os.environ.get("NCCL_PROTO", "Simple").upper()
    channels = int(os.environ.get("NCCL_MAX_NCHANNELS", 2))
    text = debug_logs.debug_log(1, ranks, channels, comm_id=hex(os.getpid()), details=True)
    text += f"{start}{channels} coll channels, 0 nvls channels\n"
    text += "".join(
        f"{start}{name}: {size} Bytes -> Algo {algorithm.upper()} proto {protocol} "
        f"channel{{Lo..Hi}}={{0..1}}\n"
        for size in sizes
    )
    Path(
        os.environ["NCCL_DEBUG_FILE"].replace("%h", "node-a").replace("%p", str(os.getpid()))
    ).write_text(text)
