"""Findings about links that take a slower way than they could.

Between nodes, TCP sockets are slower than InfiniBand or RoCE. GPUDirect RDMA lets a network card
read and write GPU memory, without a copy through host memory. Within a node, shared host memory
is slower than P2P, which goes straight from GPU to GPU.
"""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from treering.core.findings import Finding, Level
from treering.core.phrases import listed
from treering.topology.findings import TopologyCode
from treering.topology.records import DebugLog, Transport
from treering.topology.subjects import SubjectNamer, Subjects

_CHECK_RDMA = "check that their InfiniBand or RoCE ports are up, and visible inside the job."
_CHECK_GPU_DIRECT = (
    "On these hosts, check that nvidia-peermem or DMA-BUF is available, "
    "and that NCCL_NET_GDR_LEVEL does not turn GPUDirect RDMA off."
)


def transport_findings(
    links: pd.DataFrame, log: DebugLog, namer: SubjectNamer
) -> Iterator[Finding]:
    """Report sockets, missing GPUDirect RDMA and shared memory. `links` is a `LINKS` table."""
    network_links = links[links.transport == Transport.NET]
    is_socket = network_links.network.str.contains("socket", case=False)
    socket_links = network_links[is_socket]
    rdma_links = network_links[~is_socket]
    yield from _sockets(socket_links, rdma_links, namer)
    yield from _gpu_direct(rdma_links, namer)
    yield from _shared_memory(links, namer)
    if links.network.nunique() < 2:  # Otherwise the links have shown the mix already.
        yield from _mixed_networks(log, namer)


def _sockets(
    socket_links: pd.DataFrame, rdma_links: pd.DataFrame, namer: SubjectNamer
) -> Iterator[Finding]:
    if socket_links.empty:
        return
    subjects = namer.of_links(socket_links)
    if rdma_links.empty:
        yield _finding(
            TopologyCode.SOCKETS_ON_ALL_LINKS,
            Level.WARNING,
            subjects,
            message=f"All logged traffic between nodes goes over TCP sockets: {subjects.text}.",
            action=f"If these hosts have a faster network, NCCL is not using it: {_CHECK_RDMA}",
        )
    else:
        yield _finding(
            TopologyCode.SOCKETS_ON_SOME_LINKS,
            Level.WARNING,
            subjects,
            message=(
                f"Traffic of {subjects.text} goes over TCP sockets, "
                f"while other links use {_name_networks(rdma_links)}."
            ),
            action=f"On these hosts, {_CHECK_RDMA}",
        )


def _gpu_direct(rdma_links: pd.DataFrame, namer: SubjectNamer) -> Iterator[Finding]:
    if rdma_links.empty:
        return
    # NCCL often turns it off for sending alone, so a rank has it if any of its links has it.
    link_has_it = rdma_links.gpu_direct.astype(bool)
    host_has_it = link_has_it.groupby(rdma_links.logged_by_host).transform("any")
    rank_keys = [rdma_links.communicator, rdma_links.logged_by_host, rdma_links.logged_by_rank]
    rank_has_it = link_has_it.groupby(rank_keys, dropna=False).transform("any")

    if not link_has_it.any():
        subjects = namer.of_links(rdma_links)
        yield _finding(
            TopologyCode.GPU_DIRECT_OFF,
            Level.WARNING,
            subjects,
            message=(
                f"No link over {_name_networks(rdma_links)} uses GPUDirect RDMA, so data between "
                f"nodes is copied through host memory. This affects {subjects.text}."
            ),
            action=_CHECK_GPU_DIRECT,
        )
    elif not host_has_it.all():
        subjects = namer.of_links(rdma_links[~host_has_it])
        yield _finding(
            TopologyCode.GPU_DIRECT_OFF_ON_SOME_HOSTS,
            Level.WARNING,
            subjects,
            message=f"GPUDirect RDMA is off on {subjects.text}, while other hosts use it.",
            action=_CHECK_GPU_DIRECT,
        )
    elif not rank_has_it.all():
        subjects = namer.of_links(rdma_links[~rank_has_it])
        yield _finding(
            TopologyCode.GPU_DIRECT_OFF_ON_SOME_GPUS,
            Level.NOTE,
            subjects,
            message=f"GPUDirect RDMA is off for some GPUs of {subjects.text}.",
        )


def _shared_memory(links: pd.DataFrame, namer: SubjectNamer) -> Iterator[Finding]:
    shared_memory_links = links[links.transport == Transport.SHM]
    if shared_memory_links.empty:
        return
    subjects = namer.of_links(shared_memory_links)
    if (links.transport == Transport.P2P).any():
        yield _finding(
            TopologyCode.SHARED_MEMORY_ON_SOME_LINKS,
            Level.WARNING,
            subjects,
            message=(
                f"GPUs of {subjects.text} exchange data through shared host memory, "
                "while other GPUs use direct P2P."
            ),
            action="Check `nvidia-smi topo -m` and NCCL_P2P_DISABLE on these hosts.",
        )
    else:
        yield _finding(
            TopologyCode.SHARED_MEMORY_ON_ALL_LINKS,
            Level.NOTE,
            subjects,
            message=(
                "Within a node, GPUs exchange data through shared host memory and never by "
                f"direct P2P. This affects {subjects.text}."
            ),
        )


def _mixed_networks(log: DebugLog, namer: SubjectNamer) -> Iterator[Finding]:
    """Report ranks that chose different networks. They usually fail before they log a link."""
    on_sockets = [process for process, name in log.networks.items() if name == "Socket"]
    other_networks = Counter(name for name in log.networks.values() if "socket" not in name.lower())
    if not (on_sockets and other_networks):
        return
    subjects = namer.of_processes(on_sockets)
    most_common = max(other_networks, key=lambda name: other_networks[name])
    yield _finding(
        TopologyCode.MIXED_NETWORKS,
        Level.WARNING,
        subjects,
        message=f"NCCL chose TCP sockets on {subjects.text}, but other ranks chose {most_common}.",
        action=f"On these hosts, {_CHECK_RDMA}",
    )


def _name_networks(links: pd.DataFrame) -> str:
    # NCCL's `IB` and the plugins named after it drive RoCE too.
    return listed(
        f"InfiniBand or RoCE ({name})" if name.startswith("IB") else name
        for name in sorted(links.network.unique())
    )


def _finding(
    code: TopologyCode, level: Level, subjects: Subjects, *, message: str, action: str = ""
) -> Finding:
    return Finding(
        code=code,
        level=level,
        message=message,
        action=action,
        hosts=subjects.hosts,
        ranks=subjects.ranks,
    )
