"""What is worth knowing about a job's wiring, in plain words with hosts and ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import pandas as pd

from treering.core.notes import Finding
from treering.core.phrases import counted, listed, numbered
from treering.core.sizes import format_size_range
from treering.topology.communicator import Communicator
from treering.topology.records import Choice, DebugLog, Process
from treering.topology.schemas import AMBIGUOUS, INCOMPLETE, INVALID, VALID

_MOST_OF_A_KIND = 8


def find_issues(
    log: DebugLog, communicators: list[Communicator], links: pd.DataFrame
) -> Iterator[Finding]:
    names = _Names(communicators)
    yield from _statuses(communicators)
    yield from _unfinished(communicators)
    yield from _transports(links, names)
    yield from _chosen_networks(log, links, names)
    yield from _versions(log)
    yield from _warnings(log, names)
    yield from _choices(log)


class _Names:
    """Says who is meant, by the ranks of the largest communicator that each process is in."""

    def __init__(self, communicators: list[Communicator]) -> None:
        self.ranks: dict[Process, list[int]] = {}
        self.largest = max((each.size for each in communicators), default=0)
        self.size_of = {each.number: each.size for each in communicators}
        for each in communicators:
            if each.size == self.largest:
                for member in each.group.members:
                    self.ranks.setdefault(member.process, []).append(member.rank)

    def of_processes(self, processes: Iterable[Process]) -> str:
        processes = list(processes)
        ranks = [rank for process in processes for rank in self.ranks.get(process, [])]
        hosts = listed(sorted({host for host, _ in processes}), 4)
        return f"{hosts} ({numbered('rank', ranks)})" if ranks else hosts

    def of_links(self, links: pd.DataFrame) -> str:
        """Ranks mean something only within one communicator, so the largest is quoted."""
        hosts = listed(sorted(links.logged_by_host.unique()), 4)
        known = sorted(links.communicator.dropna().unique())
        if not known:
            return f"{hosts} ({numbered('rank', links.logged_by_rank.unique())})"
        number = max(known, key=self.size_of.__getitem__)
        ranks = links.logged_by_rank[links.communicator == number].unique()
        return f"{hosts} ({numbered('rank', ranks)} of communicator {number})"


def _statuses(communicators: list[Communicator]) -> Iterator[Finding]:
    by_status: dict[str, list[tuple[Communicator, str | None]]] = defaultdict(list)
    for each in communicators:
        status, detail = each.verdict()
        by_status[status].append((each, detail))
    for each, detail in by_status[INVALID][:_MOST_OF_A_KIND]:
        yield Finding("warning", f"Communicator {each.number} is invalid: {detail}.")
    for status in (AMBIGUOUS, INCOMPLETE):
        if found := by_status[status]:
            subject = numbered("Communicator", (each.number for each, _ in found))
            verb = f"is {status}:" if len(found) == 1 else f"are {status}. For the first,"
            yield Finding("note", f"{subject} {verb} {found[0][1]}.")
    if valid := [each for each, _ in by_status[VALID]]:
        sizes = Counter((each.size, each.node_count) for each in valid).most_common()
        kinds = listed(
            f"{count} with {counted(size, 'rank')} on {counted(nodes, 'node')}"
            for (size, nodes), count in sorted(sizes, reverse=True)
        )
        subject = f"{counted(len(valid), 'communicator')} {'is' if len(valid) == 1 else 'are'}"
        details = f": {kinds}" if len(sizes) > 1 else f", {kinds.partition(' ')[2]}"
        yield Finding("note", f"{subject} valid{details}.")
    for each in valid:
        odd = [row["channel"] for row in each.channel_rows if row.get("double_tree") == "neither"]
        if odd:
            yield Finding(
                "note",
                f"In communicator {each.number}, neither half of the double binary tree is "
                f"followed by {numbered('channel', odd)}.",
            )


def _unfinished(communicators: list[Communicator]) -> Iterator[Finding]:
    for each in communicators:
        members = each.group.members
        # An excerpt may lack these lines altogether, which says nothing about the job.
        logs_progress = any(member.started or member.completed for member in members)
        stuck = [member for member in members if not member.completed]
        if logs_progress and stuck:
            absent = set(range(each.size)) - {member.rank for member in members}
            yield Finding(
                "warning",
                f"In communicator {each.number}, {numbered('rank', (m.rank for m in stuck))} on "
                f"{listed(sorted({m.host for m in stuck}), 4)} never finished initialising"
                + (
                    f"; {numbered('rank', absent)} logged nothing, so look there first."
                    if absent
                    else ", unless their output was cut off."
                ),
            )


def _transports(links: pd.DataFrame, names: _Names) -> Iterator[Finding]:
    network = links[links.transport == "NET"]
    is_socket = network.network.str.contains("socket", case=False)
    sockets, fast = network[is_socket], network[~is_socket]
    if len(sockets) and len(fast):
        yield Finding(
            "warning",
            f"Traffic of {names.of_links(sockets)} goes over TCP sockets, while other links use "
            f"{_networks(fast)}.",
        )
    elif len(sockets):
        text = f"All traffic between nodes goes over TCP sockets, from {names.of_links(sockets)}."
        yield Finding("warning", f"{text} If they have InfiniBand or RoCE, NCCL is not using it.")
    # NCCL often turns it off for sending alone, so a rank lacks it only if no link has it.
    direct = fast.gpu_direct.astype(bool)
    keys = [fast.communicator.fillna(-1), fast.logged_by_host, fast.logged_by_rank]
    host_has, rank_has = (
        direct.groupby(keys[1]).transform("any"),
        direct.groupby(keys).transform("any"),
    )
    if len(fast) and not direct.any():
        yield Finding(
            "warning",
            f"No link over {_networks(fast)} uses GPUDirect RDMA, so data between nodes is copied "
            f"through host memory: {names.of_links(fast)}.",
        )
    elif not host_has.all():
        where = names.of_links(fast[~host_has])
        yield Finding("warning", f"GPUDirect RDMA is off on {where}, while other nodes have it.")
    elif not rank_has.all():
        where = names.of_links(fast[~rank_has])
        yield Finding("note", f"GPUDirect RDMA is off for some GPUs of {where}.")
    shared = links[links.transport == "SHM"]
    if len(shared) and (links.transport == "P2P").any():
        yield Finding(
            "warning",
            f"GPUs of {names.of_links(shared)} talk through shared host memory, while their "
            "peers use P2P.",
        )
    elif len(shared):
        text = (
            "GPUs within a node talk through shared host memory, never P2P: "
            f"{names.of_links(shared)}."
        )
        yield Finding("note", text)


def _chosen_networks(log: DebugLog, links: pd.DataFrame, names: _Names) -> Iterator[Finding]:
    """Ranks that chose different networks usually fail before they log a link."""
    sockets = [process for process, name in log.networks.items() if name == "Socket"]
    others = Counter(name for name in log.networks.values() if "socket" not in name.lower())
    if sockets and others and links.network.nunique() < 2:
        yield Finding(
            "warning",
            f"NCCL chose TCP sockets on {names.of_processes(sockets)}, while other ranks chose "
            f"{others.most_common(1)[0][0]}.",
        )


def _networks(links: pd.DataFrame) -> str:
    names = sorted(links.network.unique())
    return listed(f"InfiniBand or RoCE ({n})" if n.startswith("IB") else n for n in names)


def _versions(log: DebugLog) -> Iterator[Finding]:
    if len(log.versions) > 1:
        versions = "; ".join(
            f"{version} on {listed(sorted(hosts), 4)}" if hosts else version
            for version, hosts in sorted(log.versions.items())
        )
        yield Finding("warning", f"The job mixes library versions: {versions}.")


def _warnings(log: DebugLog, names: _Names) -> Iterator[Finding]:
    seen = list(log.warnings.values())
    for warning in seen[:_MOST_OF_A_KIND]:
        yield Finding(
            "warning",
            f"NCCL warned {counted(warning.count, 'time')} on "
            f"{names.of_processes(warning.processes)}"
            f': "{warning.message}" (first at {warning.file}:{warning.line}).',
        )
    if len(seen) > _MOST_OF_A_KIND:
        more = counted(len(seen) - _MOST_OF_A_KIND, "more kind")
        yield Finding("warning", f"The log has {more} of warning; search it for NCCL WARN.")


def _choices(log: DebugLog) -> Iterator[Finding]:
    by_collective: dict[str, list[Choice]] = defaultdict(list)
    for _, choice in log.choices:
        by_collective[choice.collective or "its collectives"].append(choice)
    for collective, choices in by_collective.items():
        spans = []
        for name, stretch in groupby(
            sorted(choices, key=lambda choice: choice.logged_bytes),
            key=lambda choice: "/".join(filter(None, [choice.algorithm, choice.protocol])),
        ):
            sizes = [choice.logged_bytes for choice in stretch]
            spans.append(f"{name} {format_size_range(sizes[0], sizes[-1])}")
        unit = " Sizes are per rank." if choices[0].is_per_rank else ""
        yield Finding("note", f"For {collective}, NCCL chose {listed(spans)}.{unit}")
