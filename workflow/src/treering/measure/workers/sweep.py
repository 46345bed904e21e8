"""The `torch` runner: time one collective over all sizes, and check every result."""

import threading
import time
import uuid

import torch
import torch.distributed as dist

from treering.core.vocabulary import DEFAULT, DTYPE_BYTES
from treering.measure import table_text
from treering.measure.launches import SweepLaunch
from treering.measure.machine import core_count
from treering.measure.plan import buffer_sizes
from treering.measure.table_text import Timing
from treering.measure.workers.cases import Case
from treering.measure.workers.start import Rank, run_ranks
from treering.topology.double_tree import NONE, build_trees


def run_sweep(launch: SweepLaunch, rank: Rank) -> None:
    def say(text: str) -> None:
        if rank.rank == 0:
            print(text, flush=True)

    # On NCCL the algorithm is chosen by NCCL_ALGO, which is set already.
    own_algorithm = launch.algorithm if rank.backend == "gloo" else DEFAULT
    if own_algorithm != DEFAULT:
        _log_wiring(own_algorithm, rank)
    # On GPUs a rank's core only launches kernels, and a launcher binds each rank to few cores.
    cores = {"cores": core_count()} if rank.backend == "gloo" and launch.launcher == "local" else {}
    say(table_text.header(launch, rank.peers, backend=rank.backend, library=rank.library, **cores))
    like = torch.empty(0, dtype=getattr(torch, launch.dtype), device=rank.device)
    failed_checks = 0
    for size_bytes in buffer_sizes(launch) * launch.cycles:
        elements = size_bytes // DTYPE_BYTES[launch.dtype]
        halves = [
            _time(Case(launch.collective, own_algorithm, elements, like, in_place), launch, rank)
            for in_place in (False, True)
        ]
        failed_checks += sum(half.wrong > 0 for half in halves)
        say(table_text.row(launch, size_bytes, *halves))
    say(table_text.footer(failed_checks))


def _time(case: Case, launch: SweepLaunch, rank: Rank) -> Timing:
    case.call()
    wrong = case.wrong_elements()
    for _ in range(launch.warmup):
        case.call()
    rank.synchronize()
    dist.barrier(rank.control)
    start = time.perf_counter()
    for _ in range(launch.iterations):
        case.call()
    rank.synchronize()
    own = [(time.perf_counter() - start) / launch.iterations * 1e6, wrong]
    everyone = torch.zeros(rank.world_size, 2, dtype=torch.float64)
    everyone[rank.rank] = torch.tensor(own, dtype=torch.float64)
    dist.all_reduce(everyone, group=rank.control)
    return Timing(float(everyone[:, 0].max()), int(everyone[:, 1].sum()))


def _log_wiring(algorithm: str, rank: Rank) -> None:
    """In NCCL's grammar, so that one parser reads both, and under a tag that is not NCCL's."""
    me, size = rank.rank, rank.world_size
    comm_id = rank.store.compare_set("comm_id", "", uuid.uuid4().hex[:16]).decode()
    if algorithm == "Tree":
        nodes = [tree[me] for tree in build_trees(size)]
        children = ["/".join(map(str, [*node.children, NONE, NONE, NONE][:3])) for node in nodes]
        entries = (f"[{i}] {children[i]}->{me}->{node.up}" for i, node in enumerate(nodes))
        messages = [f"Trees {' '.join(entries)}", "2 coll channels"]
    else:
        messages = [f"Ring 00 : {(me - 1) % size} -> {me} -> {(me + 1) % size}", "1 coll channels"]
    messages.append(f"comm 0x1 rank {me} nranks {size} commId 0x{comm_id} - Init COMPLETE")
    prefix = f"{rank.info.host}:{rank.info.pid}:{threading.get_native_id()} [0] TREERING INFO"
    (rank.scratch / f"debug.{me:06}").write_text("".join(f"{prefix} {m}\n" for m in messages))


if __name__ == "__main__":
    run_ranks(SweepLaunch, run_sweep)
