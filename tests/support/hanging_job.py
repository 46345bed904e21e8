"""Make four real gloo ranks hang in several ways.

    python tests/support/hanging_job.py FOLDER

Each hang leaves FOLDER/NAME with rank_N.log, and the flight recorder's dump as dump_N and as
dump_N.json. The ranks are forked, so that torch is imported only once.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

WORLD_SIZE = 4
TIMEOUT = timedelta(seconds=3)
PATIENCE = timedelta(seconds=300)  # For all that must not time out, also on a busy machine.


def skipped_collective(rank, rows, columns):
    if rank != 2:
        dist.all_reduce(torch.ones(8))


def wrong_size(rank, rows, columns):
    dist.all_reduce(torch.ones(1024 if rank == 1 else 8))


def killed_rank(rank, rows, columns):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(torch.ones(8))


def stalled_subgroup(rank, rows, columns):
    """Rank 2 waits for rank 3 in their row, and so rank 0 waits for rank 2 in their column."""
    if rank != 3:
        dist.all_reduce(torch.ones(8), group=rows[rank // 2])
        dist.all_reduce(torch.ones(8), group=columns[rank % 2])


def run_rank(hang, folder, rank):
    os.dup2(os.open(folder / f"rank_{rank}.log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    store = dist.FileStore(str(folder.with_suffix(".store")), WORLD_SIZE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD_SIZE, timeout=PATIENCE)
    rows = [dist.new_group(ranks, timeout=PATIENCE) for ranks in ([0, 1], [2, 3])]
    columns = [dist.new_group(ranks, timeout=PATIENCE) for ranks in ([0, 2], [1, 3])]
    for group in (None, rows[rank // 2], columns[rank % 2], None):
        dist.all_reduce(torch.ones(8), group=group)
    store.set(f"ready {rank}", "")
    store.wait([f"ready {other}" for other in range(WORLD_SIZE)], PATIENCE)
    for group in (None, rows[rank // 2], columns[rank % 2]):
        dist.distributed_c10d._set_pg_timeout(TIMEOUT, group)
    try:
        hang(rank, rows, columns)
    except RuntimeError:
        sys.excepthook(*sys.exc_info())
    (folder / f"dump_{rank}").write_bytes(_dump_fr_trace())
    (folder / f"dump_{rank}.json").write_bytes(_dump_fr_trace_json())
    (folder.parent / f"{folder.name}.done{rank}").touch()
    time.sleep(PATIENCE.total_seconds())  # Its connections stay open until all ranks are done.


def stage(hang, folder):
    folder.mkdir(parents=True)
    running = {}
    for rank in range(WORLD_SIZE):
        running[rank] = os.fork()
        if not running[rank]:
            try:
                run_rank(hang, folder, rank)
            finally:
                os._exit(1)
    while not all((folder.parent / f"{folder.name}.done{rank}").exists() for rank in running):
        time.sleep(0.1)
        running = {rank: pid for rank, pid in running.items() if not os.waitpid(pid, os.WNOHANG)[0]}
    for pid in running.values():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for hang in (skipped_collective, wrong_size, killed_rank, stalled_subgroup):
        stage(hang, Path(sys.argv[1], hang.__name__))
