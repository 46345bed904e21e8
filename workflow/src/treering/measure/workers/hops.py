"""Time one message between real ranks: sent and received, or copied straight to the peer."""

import csv
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from treering.core.errors import MeasurementError
from treering.hops.classes import OTHER_HOST, SAME_HOST, gpu_links
from treering.measure.launches import HOPS_FILE, HopsLaunch
from treering.measure.machine import command_output
from treering.measure.workers.start import Rank, exchange, run_ranks

_WARMUP = 5
_COLUMNS = "hop source target source_host target_host path size_bytes low_ns median_ns high_ns"


def run_hops(launch: HopsLaunch, rank: Rank) -> None:
    classes = _classify(rank)
    firsts = {hop: pair for pair, hop in reversed(classes.items())}
    rows: list[list[Any]] = []
    for pair in classes if launch.all_pairs else sorted(firsts.values()):
        hosts = [rank.peers[end].host for end in pair]
        for path in launch.paths if rank.rank in pair else []:
            timer = _ping_pong if path == "send_recv" else _copy
            for size_bytes in launch.sizes if path == "send_recv" or _can_copy(rank, pair) else []:
                times_ns = timer(rank, pair, size_bytes, launch.iterations)
                if rank.rank == pair[0] and times_ns:
                    quartiles = statistics.quantiles(times_ns * 2, method="inclusive")
                    rows.append([classes[pair], *pair, *hosts, path, size_bytes, *quartiles])
        dist.barrier(rank.control)  # The other ranks sit still meanwhile.
    everyone = exchange(rank.store, "rows", rank.rank, rank.world_size, rows)
    if not any(everyone):
        raise MeasurementError(
            "no two ranks can copy to each other directly; add send_recv to `paths`"
        )
    if rank.rank == 0:
        with (rank.scratch / HOPS_FILE).open("w", newline="") as file:
            csv.writer(file).writerows(
                [_COLUMNS.split(), *(row for own in everyone for row in own)]
            )


def _classify(rank: Rank) -> dict[tuple[int, int], str]:
    number, links = None, {}
    if rank.backend == "nccl":
        # CUDA and nvidia-smi number the GPUs differently, but agree on their UUIDs.
        uuid = str(torch.cuda.get_device_properties(rank.device).uuid)
        listing = (
            command_output("nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader") or ""
        )
        number = next(
            (int(line.split(",")[0]) for line in listing.splitlines() if uuid in line), None
        )
        links = gpu_links(command_output("nvidia-smi", "topo", "-m") or "")
    numbers = exchange(rank.store, "gpus", rank.rank, rank.world_size, number)
    own = [
        links.get((number or 0, other), SAME_HOST) if None not in (number, other) else SAME_HOST
        for other in numbers
    ]
    views = exchange(rank.store, "links", rank.rank, rank.world_size, own)
    return {
        (a, b): views[a][b] if rank.peers[a].host == rank.peers[b].host else OTHER_HOST
        for a, b in combinations(range(rank.world_size), 2)
    }


def _can_copy(rank: Rank, pair: tuple[int, int]) -> bool:
    source, target = (rank.peers[end] for end in pair)
    # A launcher may show each rank only its own GPU.
    return source.host == target.host and (
        rank.backend == "gloo" or source.device_index != target.device_index
    )


def _message(size_bytes: int, device: torch.device) -> torch.Tensor:
    return (torch.arange(size_bytes, device=device) % 251).to(torch.uint8)


def _times_ns(action: Callable[[], object], iterations: int) -> list[float]:
    times = []
    for _ in range(_WARMUP + iterations):
        start = time.perf_counter_ns()
        action()
        times.append(float(time.perf_counter_ns() - start))
    return times[_WARMUP:]


def _check(arrived: torch.Tensor, pair: tuple[int, int]) -> None:
    if not torch.equal(arrived, _message(len(arrived), arrived.device)):
        raise MeasurementError(f"wrong values between ranks {pair[0]} and {pair[1]}")


def _ping_pong(rank: Rank, pair: tuple[int, int], size_bytes: int, iterations: int) -> list[float]:
    message, (source, target) = _message(size_bytes, rank.device), pair
    inbox = torch.zeros_like(message)

    def round_trip() -> None:
        if rank.rank == source:
            dist.send(message, target)
            dist.recv(inbox, target)
        else:
            dist.recv(inbox, source)
            dist.send(inbox, source)
        rank.synchronize()

    times_ns = _times_ns(round_trip, iterations)
    _check(inbox, pair)
    return [time_ns / 2 for time_ns in times_ns]


def _copy(rank: Rank, pair: tuple[int, int], size_bytes: int, iterations: int) -> list[float]:
    """The source writes into the target's memory, and the target is not told."""
    message, is_source = _message(size_bytes, rank.device), rank.rank == pair[0]
    if rank.backend == "gloo":
        with _shared_buffer(rank, pair, size_bytes) as shared:
            return _times_ns(lambda: shared.copy_(message), iterations) if is_source else []
    if not is_source:
        return []
    remote = torch.zeros(
        size_bytes, dtype=torch.uint8, device=f"cuda:{rank.peers[pair[1]].device_index}"
    )
    times_ns = _times_ns(lambda: (remote.copy_(message), rank.synchronize()), iterations)  # type: ignore[func-returns-value]
    _check(remote, pair)
    return times_ns


@contextmanager
def _shared_buffer(rank: Rank, pair: tuple[int, int], size_bytes: int) -> Iterator[torch.Tensor]:
    """Memory of the target's that the source has mapped. Afterwards the target checks it."""
    key = f"shared/{pair}/{size_bytes}"
    if rank.rank == pair[0]:
        yield torch.from_file(rank.store.get(key).decode(), True, size_bytes, dtype=torch.uint8)
        dist.send(torch.zeros(1), pair[1])
        return
    with tempfile.NamedTemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as file:
        shared = torch.from_file(file.name, True, size_bytes, dtype=torch.uint8)
        rank.store.set(key, file.name)
        yield shared
        dist.recv(torch.zeros(1), pair[0])
        _check(shared, pair)


if __name__ == "__main__":
    run_ranks(HopsLaunch, run_hops)
