"""From NCCL's debug logs to checked tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from treering.core.errors import InputError, Problem, StrPath
from treering.core.notes import Finding
from treering.topology import schemas
from treering.topology.communicator import Communicator
from treering.topology.debug_log import parse_debug_logs
from treering.topology.findings import find_issues
from treering.topology.grouping import group_members
from treering.topology.records import DebugLog, Link, Member


@dataclass(frozen=True, kw_only=True)
class Topology:
    """What NCCL wired. docs/topology.md explains the columns of each table."""

    communicators: pd.DataFrame
    ranks: pd.DataFrame
    channels: pd.DataFrame
    trees: pd.DataFrame
    rings: pd.DataFrame
    links: pd.DataFrame
    tuning_choices: pd.DataFrame
    tuning_model: pd.DataFrame
    findings: list[Finding]
    problems: list[Problem]


def read_topology_log(*paths: StrPath) -> Topology:
    """Rebuild and check the communicators in the NCCL_DEBUG=INFO output of one job.

    Takes one merged log or a file per process. A file that cannot be used is listed in the
    result's `problems`; InputError is raised if no communicator is found at all.
    """
    if not paths:
        raise TypeError("read_topology_log needs at least one path")
    topology = build_topology(paths)
    if topology.communicators.empty:
        first = topology.problems[0]
        raise InputError(first.file, first.problem, first.line)
    return topology


def build_topology(paths: Iterable[StrPath], *, origin: str = "imported") -> Topology:
    paths = list(paths)
    log = parse_debug_logs(paths)
    if paths and not log.members and not log.problems:
        cause = "names no communicator; NCCL_DEBUG_SUBSYS must include INIT, and better GRAPH too"
        log.problems.append(Problem(str(paths[0]), None, cause))
    communicators = [Communicator(*numbered) for numbered in enumerate(group_members(log.members))]
    owner = {member: each for each in communicators for member in each.group.members}
    link_rows = [
        _link_row(each.number, member.host, link)
        for member, each in owner.items()
        for link in member.links
    ] + [_link_row(None, host, link) for host, link in log.loose_links]
    links = schemas.LINKS.from_tuples(link_rows)
    del link_rows
    return Topology(
        communicators=schemas.COMMUNICATORS.from_rows(
            _communicator_row(each, log, origin) for each in communicators
        ),
        ranks=schemas.RANKS.from_tuples([_rank_row(each, m) for m, each in owner.items()]),
        channels=schemas.CHANNELS.from_rows(r for each in communicators for r in each.channel_rows),
        trees=schemas.TREES.from_tuples([r for each in communicators for r in each.tree_rows]),
        rings=schemas.RINGS.from_tuples([r for each in communicators for r in each.ring_rows]),
        links=links,
        tuning_choices=schemas.TUNING_CHOICES.from_rows(_choice_rows(log, owner)),
        tuning_model=schemas.TUNING_MODEL.from_tuples(
            [(each.number, *cell) for member, each in owner.items() for cell in member.model]
        ),
        findings=list(find_issues(log, communicators, links)),
        problems=log.problems
        + [
            each.contradictions[0] for each in communicators if each.verdict()[0] == schemas.INVALID
        ],
    )


def _communicator_row(communicator: Communicator, log: DebugLog, origin: str) -> dict[str, Any]:
    members = communicator.group.members
    status, detail = communicator.verdict()
    return {
        "communicator": communicator.number,
        "world_size": communicator.size,
        "nodes": communicator.node_count,
        "status": status,
        "ranks_logged": len(members),
        "ranks_with_trees": sum(bool(member.trees) for member in members),
        "hosts": len(communicator.hosts),
        "channels": communicator.channel_count,
        "tree_channels": len(communicator.channel_rows),
        "trees_truncated": any(member.trees_cut for member in members),
        "comm_id": next((member.comm_id for member in members if member.comm_id), None),
        "grouped_by": communicator.group.grouped_by,
        "library": "treering on gloo" if members[0].own_tag else ", ".join(log.versions) or "NCCL",
        "origin": origin,
        "detail": detail,
    }


def _rank_row(communicator: Communicator, member: Member) -> tuple[object, ...]:
    return (
        *(communicator.number, member.rank, member.host, communicator.node_of.get(member.rank)),
        *(member.pid, member.device, member.bus_id, member.completed, member.file, member.line),
    )


def _link_row(communicator: int | None, host: str, link: Link) -> tuple[object, ...]:
    return (communicator, *link[:3], *link.route, link.own_rank, host, link.line)


def _choice_rows(log: DebugLog, owner: dict[Member, Communicator]) -> Iterable[dict[str, Any]]:
    for (member, choice), calls in log.choices.items():
        communicator = owner.get(member) if member else None
        size_bytes: int | None = choice.logged_bytes
        if choice.is_per_rank:
            size_bytes = communicator.size * choice.logged_bytes if communicator else None
        number = communicator.number if communicator else None
        yield {"communicator": number, "size_bytes": size_bytes, "calls": calls, **choice._asdict()}
