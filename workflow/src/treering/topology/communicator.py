"""One communicator's ranks, trees and rings, checked and laid out as table rows."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from treering.core.errors import Problem
from treering.core.phrases import counted, listed, numbered
from treering.topology.double_tree import NONE
from treering.topology.grouping import UNDECIDED, Group
from treering.topology.records import Member, Route, TreeEntry
from treering.topology.schemas import AMBIGUOUS, INCOMPLETE, INVALID, VALID
from treering.topology.validate import (
    Contradiction,
    TreeCheck,
    check_ring,
    check_tree,
    expected_node_edges,
    match_double_tree,
)

_LONGEST_CHAIN_SHOWN = 1024


class Communicator:
    def __init__(self, number: int, group: Group) -> None:
        self.number = number
        self.group = group
        self.size = group.world_size
        self.decided = group.grouped_by != UNDECIDED
        self.members = {m.rank: m for m in group.members} if self.decided else {}
        self.hosts = {member.host for member in group.members}
        self.channel_count = max((m.channels or 0 for m in group.members), default=0) or None
        self.node_count, self.node_of = self._find_nodes()
        self.transports = self._find_transports()
        self.contradictions: list[Problem] = []
        self.tree_rows: list[tuple[object, ...]] = []
        self.channel_rows: list[dict[str, Any]] = []
        self.ring_rows: list[tuple[object, ...]] = []
        self._drop_doubtful_entries()
        self._check_trees()
        self._check_rings()

    def _find_nodes(self) -> tuple[int, dict[int, int]]:
        """NCCL's nodes, numbered by their lowest rank. They are not always the hosts."""
        members = self.members.values()
        logged = max((member.node_count or 0 for member in self.group.members), default=0)
        readings: list[dict[int, object]] = [{m.rank: m.host for m in members}]
        if len(members) == self.size and logged not in (0, len(self.hosts)):
            readings = [
                {m.rank: m.rank - (m.local_rank or 0) for m in members},
                dict.fromkeys(self.members, 0),
            ]
            readings = [nodes for nodes in readings if len(set(nodes.values())) == logged]
        numbers: dict[object, int] = {}
        keys = readings[0] if readings else {}
        node_of = {rank: numbers.setdefault(key, len(numbers)) for rank, key in keys.items()}
        return logged or len(self.hosts), node_of

    def _find_transports(self) -> dict[tuple[int | None, int, int], str]:
        """By channel and pair of ranks, and under None by pair alone."""
        transports: dict[tuple[int | None, int, int], str] = {}
        for member in self.members.values():
            for link in member.links:
                name, pair = transport_name(link.route), sorted((link.source, link.target))
                transports[link.channel, pair[0], pair[1]] = name
                transports.setdefault((None, pair[0], pair[1]), name)
        return transports

    def _transport(self, channel: int, first: int, second: int) -> str | None:
        low, high = (first, second) if first < second else (second, first)
        return self.transports.get((channel, low, high)) or self.transports.get((None, low, high))

    def _drop_doubtful_entries(self) -> None:
        """A line with too few entries was torn somewhere, perhaps inside its last number."""
        expected = max([self.channel_count or 0, *(len(m.trees) for m in self.members.values())])
        for member in self.members.values():
            if 0 < len(member.trees) < expected and not member.legacy_grammar:
                member.trees_cut = True
                if member.last_entry_open:
                    member.trees.popitem()

    def _status(self, contradiction: Contradiction | None, whole: bool) -> str:
        if contradiction:
            return INVALID if self.group.is_certain else AMBIGUOUS
        return VALID if whole else INCOMPLETE

    def _report(self, subject: str, text: str, witnesses: Iterable[tuple[Member, int]]) -> str:
        places = [(member.file, line) for member, line in witnesses]
        file, line = places[0]
        where = listed(dict.fromkeys(f"line {n}" if f == file else f"{f}:{n}" for f, n in places))
        detail = f"{subject}: {text} ({where})"
        self.contradictions.append(Problem(file, line, f"communicator {self.number}, {detail}"))
        return detail

    def _check_trees(self) -> None:
        members = self.members.values()
        own_tag = any(member.own_tag for member in members)
        # treering's own trees run over ranks, as NCCL's do when each rank is a node.
        vertex_of = {rank: rank for rank in self.members} if own_tag else self.node_of
        vertices = len(set(vertex_of.values()))
        legacy = any(member.legacy_grammar for member in members)
        expected = expected_node_edges(vertices, legacy=legacy) if vertices > 1 else None
        first_like: dict[int, int] = {}
        for channel in range(max((len(member.trees) for member in members), default=0)):
            entries = {m.rank: m.trees[channel] for m in members if channel in m.trees}
            check, whole = check_tree(entries, self.size), len(entries) == self.size
            contradiction = check.contradiction or self._broadcast_contradiction(channel, entries)
            row: dict[str, Any] = {
                "communicator": self.number,
                "channel": channel,
                "root": check.root,
                "max_out_degree": max(3 - entry.children.count(NONE) for entry in entries.values()),
                "edges": sum(entry.parent != NONE for entry in entries.values()),
                "same_as_channel": first_like.setdefault(hash(tuple(entries.items())), channel),
                "status": self._status(contradiction, whole),
            }
            crossing = self._add_tree_rows(channel, entries, check)
            if contradiction:
                involved = [self.members[rank] for rank in contradiction.ranks]
                witnesses = [(member, member.trees_line or member.line) for member in involved]
                row["detail"] = self._report(f"tree {channel}", contradiction.text, witnesses)
            elif whole:
                row |= _shape(check, self.size) | {"cross_node_edges": crossing}
                row["double_tree"] = expected and match_double_tree(entries, vertex_of, expected)
            else:
                missing = set(range(self.size)) - entries.keys()
                row["detail"] = f"no whole entry from {numbered('rank', missing)}"
            self.channel_rows.append(row)

    def _broadcast_contradiction(
        self, channel: int, entries: dict[int, TreeEntry]
    ) -> Contradiction | None:
        """From 2.5 to 2.7, results came down a tree of their own."""
        own = {r: self.members[r].broadcast_trees.get(channel) for r in entries}
        if not any(own.values()):
            return None
        return check_tree({r: own[r] or entries[r] for r in entries}, self.size).contradiction

    def _add_tree_rows(
        self, channel: int, entries: dict[int, TreeEntry], check: TreeCheck
    ) -> int | None:
        """Returns how many edges cross nodes."""
        crossing = 0
        for rank, (parent, children) in entries.items():
            member, node = self.members[rank], self.node_of.get(rank)
            crosses = node != self.node_of[parent] if parent in self.node_of else None
            crossing += bool(crosses)
            self.tree_rows.append(
                (
                    *(self.number, channel, rank, parent, *children),
                    *(check.depths.get(rank), member.host, node, crosses),
                    *(self._transport(channel, rank, parent), member.trees_line),
                )
            )
        return crossing if self.node_of else None

    def _whole_ranks(self, printed: list[int]) -> list[int]:
        """Up to 2.22, the 20 ranks of a ring order were cut to three digits each."""
        if self.size > 1000 and len(printed) == 20:
            return list(takewhile(lambda rank: rank < 100, printed))
        return printed

    def _check_rings(self) -> None:
        members = self.members.values()
        orders = self.members[0].ring_orders if 0 in self.members else {}
        for channel in sorted({*orders, *(c for member in members for c in member.ring_steps)}):
            steps = {m.rank: m.ring_steps[channel][:2] for m in members if channel in m.ring_steps}
            check = check_ring(self._whole_ranks(orders.get(channel, ([], 0))[0]), steps, self.size)
            if check.contradiction:
                witnesses = [
                    (self.members[rank], self.members[rank].ring_steps[channel][2])
                    for rank in check.contradiction.ranks
                    if rank in steps
                ]
                if channel in orders:
                    witnesses.append((self.members[0], orders[channel][1]))
                self._report(f"ring {channel}", check.contradiction.text, witnesses)
            status = self._status(check.contradiction, len(check.order) == self.size)
            positions = {rank: position for position, rank in enumerate(check.order)}
            for rank in {**positions, **check.following}:
                after, member = check.following.get(rank), self.members.get(rank)
                self.ring_rows.append(
                    (
                        *(self.number, channel, positions.get(rank), rank, after),
                        *(member and member.host, self.node_of.get(rank)),
                        *(None if after is None else self._transport(channel, rank, after), status),
                    )
                )

    def verdict(self) -> tuple[str, str | None]:
        """The status, and the reason for it."""
        logged = self.group.members
        if not self.decided:
            return AMBIGUOUS, (
                f"{counted(len(logged), 'rank')} belong to several communicators of this size, "
                "and the log does not tell which to which"
            )
        if self.contradictions:
            detail = self.contradictions[0].problem.partition(", ")[2]
            if self.group.is_certain:
                return INVALID, detail
            return AMBIGUOUS, f"these ranks may be parts of several communicators; {detail}"
        if missing := set(range(self.size)) - self.members.keys():
            return INCOMPLETE, f"the log has nothing from {numbered('rank', missing)}"
        treeless = [member.rank for member in logged if not member.trees]
        if treeless and (self.channel_rows or not self.ring_rows):
            return INCOMPLETE, f"the log has no Trees line from {numbered('rank', treeless)}"
        notes = []
        if any(member.trees_cut for member in logged):
            whole = sum(row["status"] == VALID for row in self.channel_rows)
            notes.append(f"Trees lines are cut, which leaves {counted(whole, 'whole channel')}")
        if not self.group.size_is_logged:
            notes.append("the world size is inferred from the highest rank")
        return VALID, "; ".join(notes) or None


def _shape(check: TreeCheck, size: int) -> dict[str, object]:
    max_depth = max(check.depths.values())
    is_chain = max_depth == size - 1
    shown = is_chain and size <= _LONGEST_CHAIN_SHOWN
    order = " > ".join(map(str, check.depths)) if shown else None
    return {"max_depth": max_depth, "is_chain": is_chain, "chain_order": order}


def transport_name(route: Route) -> str:
    return f"{route.transport}/{route.network}" if route.network else route.transport
