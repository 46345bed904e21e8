"""Start the ranks of a launch and connect them: forked here, or placed by a launcher."""

import json
import multiprocessing
import multiprocessing.connection
import os
import platform
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from treering.config.placement import LOCAL
from treering.core.errors import MeasurementError
from treering.core.files import write_text
from treering.measure.launches import Launch
from treering.measure.machine import cpu_name
from treering.measure.plan import needs_nccl
from treering.measure.processes import die_with_parent
from treering.measure.session import ERROR_MARK
from treering.measure.table_text import RankInfo

# Inside an allocation, mpirun's ranks inherit a SLURM_PROCID that is not theirs, so it comes last.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK", "SLURM_PROCID")

AnyLaunch = TypeVar("AnyLaunch", bound=Launch)


@dataclass(frozen=True, kw_only=True, slots=True)
class Rank:
    rank: int
    world_size: int
    backend: str
    device: torch.device
    scratch: Path
    peers: list[RankInfo]
    store: dist.Store
    control: Any  # A gloo group for bookkeeping, for which NCCL_ALGO may leave NCCL no algorithm.

    @property
    def info(self) -> RankInfo:
        return self.peers[self.rank]

    @property
    def library(self) -> str:
        if self.backend == "gloo":
            return f"torch-{torch.__version__}"
        return ".".join(map(str, torch.cuda.nccl.version()))

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def run_ranks(launch_type: type[AnyLaunch], work: Callable[[AnyLaunch, Rank], None]) -> NoReturn:
    """The `main` of a rank program, which is given a file of settings in a scratch folder."""
    settings = Path(sys.argv[1])
    launch, scratch = launch_type(**json.loads(settings.read_text())), settings.parent
    if launch.launcher != LOCAL:
        _run_rank(launch, scratch, None, work)
    # Forking after the import of torch starts a rank in milliseconds. CUDA is not yet in use.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=_run_rank, args=(launch, scratch, rank, work))
        for rank in range(launch.world_size)
    ]
    for process in ranks:
        process.start()
    while ranks and not any(process.exitcode for process in ranks):
        ranks = [process for process in ranks if process.exitcode != 0]
        if ranks:
            multiprocessing.connection.wait([process.sentinel for process in ranks])
    for process in ranks:
        if (process.exitcode or 0) < 0:
            print(f"{ERROR_MARK}a rank was killed by signal {-(process.exitcode or 0)}")
        process.kill()
    _exit(1 if ranks else 0)


def _exit(status: int) -> NoReturn:
    """At once: tearing torch down takes a second, and can hang after a failure."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run_rank(
    launch: AnyLaunch, scratch: Path, number: int | None, work: Callable[[AnyLaunch, Rank], None]
) -> NoReturn:
    die_with_parent()
    try:
        rank = _connect(launch, scratch, _launched_rank() if number is None else number)
        work(launch, rank)
        if rank.rank == 0:
            facts = {
                "backend": rank.backend,
                "device": rank.info.device,
                "hosts": sorted({peer.host for peer in rank.peers}),
                "library_version": rank.library,
            }
            write_text(json.dumps(facts), scratch / "facts.json")
        rank.synchronize()
        dist.barrier(rank.control)
        dist.destroy_process_group()
    except Exception as error:
        if not isinstance(error, MeasurementError):
            traceback.print_exc()
        print(f"\n{ERROR_MARK}{' '.join(str(error).split())[:1000] or type(error).__name__}")
        _exit(1)
    _exit(0)


def _launched_rank() -> int:
    for name in _RANK_VARIABLES:
        if name in os.environ:
            return int(os.environ[name])
    raise MeasurementError(f"the launcher set none of {', '.join(_RANK_VARIABLES)}")


def _choose_backend(launch: Launch) -> str:
    gpus = torch.cuda.device_count() if dist.is_nccl_available() else 0
    if launch.backend == "gloo":
        return "gloo"
    if not needs_nccl(launch) and gpus < (2 if launch.launcher == LOCAL else 1):
        return "gloo"
    if not gpus:
        raise MeasurementError(
            "these settings need NCCL, but torch finds no GPU; on gloo, leave out protocols, "
            "channels and NCCL variables"
        )
    if launch.launcher == LOCAL and gpus < launch.world_size:
        raise MeasurementError(f"{launch.world_size} ranks need a GPU each, but there are {gpus}")
    return "nccl"


def _open_store(launch: Launch, scratch: Path, rank: int) -> dist.Store:
    meeting = scratch / "rendezvous"
    if launch.launcher == LOCAL:
        return dist.FileStore(str(meeting), launch.world_size)
    # A FileStore needs locks, which cluster file systems often lack. Only the address is shared.
    if rank == 0:
        host = socket.gethostname()
        store = dist.TCPStore(host, 0, launch.world_size, is_master=True, wait_for_workers=False)
        write_text(json.dumps([host, store.port]), meeting)
        return store
    while meeting.name not in os.listdir(scratch):  # noqa: PTH208 (A listing refreshes NFS.)
        time.sleep(0.05)
    host, port = json.loads(meeting.read_text())
    return dist.TCPStore(host, port, launch.world_size)


def exchange(store: dist.Store, topic: str, rank: int, world_size: int, value: Any) -> list[Any]:
    store.set(f"{topic}/{rank}", json.dumps(value))
    return [json.loads(store.get(f"{topic}/{peer}")) for peer in range(world_size)]


def _connect(launch: Launch, scratch: Path, rank: int) -> Rank:
    torch.set_num_threads(1)
    backend, store, size = (
        _choose_backend(launch),
        _open_store(launch, scratch, rank),
        launch.world_size,
    )
    host = os.environ.get("SLURMD_NODENAME") if launch.launcher != LOCAL else None
    # mpirun hands the first node's name on to the others.
    host = host if host and "OMPI_COMM_WORLD_RANK" not in os.environ else platform.node()
    host = host.partition(".")[0]
    places = exchange(store, "place", rank, size, [host, backend])
    if len({own for _, own in places}) > 1:
        raise MeasurementError("some nodes have GPUs and some have none; set `backend`")
    if backend == "gloo" and sys.platform == "linux":
        # A woken gloo thread otherwise takes the core from the thread whose lock it then spins on,
        # and a call stalls for a whole time slice.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    device, name, options = torch.device("cpu"), cpu_name(), {}
    if backend == "nccl":
        local_rank = sum(other == host for other, _ in places[:rank])
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        name, options = torch.cuda.get_device_name(device), {"device_id": device}
    own = RankInfo(host, os.getpid(), device.index or 0, name)
    peers = [RankInfo(*peer) for peer in exchange(store, "info", rank, size, own)]
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, **options)  # type: ignore[arg-type]
    return Rank(
        rank=rank,
        world_size=size,
        backend=backend,
        device=device,
        scratch=scratch,
        peers=peers,
        store=store,
        control=dist.group.WORLD if backend == "gloo" else dist.new_group(backend="gloo"),
    )
