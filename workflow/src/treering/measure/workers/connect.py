"""Connect the workers of a launch: choose a backend and a device, and form a process group.

Before the process group exists, the workers talk through a *store*, torch's key-value service.
"""

import json
import os
import platform
import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from treering.config.placement import LOCAL
from treering.core.errors import MeasurementError
from treering.core.files import write_text
from treering.measure.capabilities import MIN_LOCAL_GPUS_FOR_NCCL, needs_nccl
from treering.measure.launches import Backend, Launch
from treering.measure.machine import cpu_name
from treering.measure.session import RENDEZVOUS_FILE
from treering.measure.table_text import RankInfo

_POLL_INTERVAL_S = 0.05  # While waiting for the address of rank 0. Not tuned.
_ANY_FREE_PORT = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Worker:
    """One rank of a launch, connected to the others."""

    rank: int
    world_size: int
    backend: Backend
    device: torch.device
    scratch: Path
    """A folder that all workers share, and from which the launch collects their files."""
    peers: list[RankInfo]
    """All workers by rank, including this one."""
    store: dist.Store
    control_group: Any
    """A gloo group for barriers and results. On NCCL, a forced algorithm may not support them."""

    @property
    def info(self) -> RankInfo:
        return self.peers[self.rank]

    @property
    def library_version(self) -> str:
        """The version of the backend. gloo is part of torch, and has torch's."""
        if self.backend == Backend.GLOO:
            return f"torch-{torch.__version__}"
        return ".".join(map(str, torch.cuda.nccl.version()))

    def synchronize(self) -> None:
        """Wait until this worker's GPU, if it has one, has finished its work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def exchange(self, topic: str, value: Any) -> list[Any]:
        """Share a JSON value, and return those of all ranks. Each topic can be used once."""
        return _exchange(self.store, self.rank, self.world_size, topic, value)


def connect(launch: Launch, scratch_dir: Path, rank: int) -> Worker:
    """Join the launch's default process group. All ranks must call this."""
    torch.set_num_threads(1)
    world_size = launch.world_size
    backend = _choose_backend(launch)
    store = _open_store(launch, scratch_dir, rank)

    backends = _exchange(store, rank, world_size, "backend", backend)
    if len(set(backends)) > 1:
        raise MeasurementError(
            "some nodes have GPUs and others have none; "
            "use only nodes with GPUs, or set `backend: gloo`"
        )

    host = _host_name(launch)
    hosts = _exchange(store, rank, world_size, "host", host)
    group_options: dict[str, Any] = {}
    if backend == Backend.NCCL:
        device = _select_gpu(hosts, rank)
        device_name = torch.cuda.get_device_name(device)
        group_options["device_id"] = device
    else:
        _use_batch_scheduling()
        device = torch.device("cpu")
        device_name = cpu_name()

    info = RankInfo(host=host, pid=os.getpid(), device_index=device.index or 0, device=device_name)
    peers = [RankInfo(*fields) for fields in _exchange(store, rank, world_size, "info", info)]

    dist.init_process_group(
        backend.value, store=store, rank=rank, world_size=world_size, **group_options
    )
    control_group = dist.group.WORLD if backend == Backend.GLOO else dist.new_group(backend="gloo")
    return Worker(
        rank=rank,
        world_size=world_size,
        backend=backend,
        device=device,
        scratch=scratch_dir,
        peers=peers,
        store=store,
        control_group=control_group,
    )


def _choose_backend(launch: Launch) -> Backend:
    if launch.backend == Backend.GLOO:
        return Backend.GLOO
    gpu_count = torch.cuda.device_count() if dist.is_nccl_available() else 0
    is_local = launch.launcher == LOCAL
    # A launcher may show each rank only one GPU.
    enough_gpus = MIN_LOCAL_GPUS_FOR_NCCL if is_local else 1
    if gpu_count < enough_gpus and not needs_nccl(launch):
        return Backend.GLOO
    if gpu_count == 0:
        raise MeasurementError(
            "these settings need NCCL, but torch finds no GPU; to measure on CPUs, set "
            "`backend: gloo` and remove protocols, channels and NCCL variables"
        )
    if is_local and gpu_count < launch.world_size:
        raise MeasurementError(
            f"{launch.world_size} ranks need a GPU each, but torch finds {gpu_count}"
        )
    return Backend.NCCL


def _open_store(launch: Launch, scratch_dir: Path, rank: int) -> dist.Store:
    rendezvous_file = scratch_dir / RENDEZVOUS_FILE
    if launch.launcher == LOCAL:
        return dist.FileStore(str(rendezvous_file), launch.world_size)
    # A FileStore needs locks, which cluster file systems often lack. So rank 0 serves the store
    # over TCP, and the file holds only its address.
    if rank == 0:
        host = socket.gethostname()
        store = dist.TCPStore(
            host, _ANY_FREE_PORT, launch.world_size, is_master=True, wait_for_workers=False
        )
        write_text(json.dumps([host, store.port]), rendezvous_file)
        return store
    _wait_for_file(rendezvous_file)
    host, port = json.loads(rendezvous_file.read_text())
    return dist.TCPStore(host, port, launch.world_size)


def _wait_for_file(path: Path) -> None:
    # NFS remembers that a file is missing. Listing its folder makes NFS look again.
    while path not in path.parent.iterdir():
        time.sleep(_POLL_INTERVAL_S)


def _exchange(store: dist.Store, rank: int, world_size: int, topic: str, value: Any) -> list[Any]:
    store.set(f"{topic}/{rank}", json.dumps(value))
    return [json.loads(store.get(f"{topic}/{peer}")) for peer in range(world_size)]


def _host_name(launch: Launch) -> str:
    """This node's name without its domain. Under srun, it is the name that Slurm uses."""
    # mpirun copies the first node's SLURMD_NODENAME to all other nodes.
    is_under_mpirun = "OMPI_COMM_WORLD_RANK" in os.environ
    name = platform.node()
    if launch.launcher != LOCAL and not is_under_mpirun:
        name = os.environ.get("SLURMD_NODENAME") or name
    short_name, _, _domain = name.partition(".")
    return short_name


def _select_gpu(hosts: Sequence[str], rank: int) -> torch.device:
    """Make this rank's GPU the current one. The ranks on a host use its GPUs in order."""
    local_rank = hosts[:rank].count(hosts[rank])
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def _use_batch_scheduling() -> None:
    """Stop Linux from interrupting a running thread for one that has just woken up.

    Otherwise a gloo thread can take the core from the thread that holds its lock. It then spins on
    that lock, and the call stalls for a whole time slice.
    """
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
