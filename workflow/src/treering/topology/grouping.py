"""Sort ranks into communicators, which most lines do not name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from treering.topology.records import Link, Member

BY_ID = "id"
BY_SPLIT = "split"
BY_ORDER = "order"
BY_LINKS = "links"
UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class Group:
    members: list[Member]
    grouped_by: str
    world_size: int
    size_is_logged: bool

    @property
    def is_certain(self) -> bool:
        """Ranks that merely fit together may be the logged parts of two communicators."""
        if self.grouped_by == BY_ORDER:
            return len(self.members) == self.world_size
        return self.grouped_by != UNDECIDED


def group_members(members: list[Member]) -> list[Group]:
    """Communicators in the order in which the log first mentions them."""
    members = _without_repeats(members)
    _adopt_world_size(members)
    groups: list[Group] = []
    keys: dict[Member, Hashable] = {}
    seen: Counter[Hashable] = Counter()
    for member in members:
        # Creating a communicator blocks, so all its ranks create theirs in the same order.
        parent = keys.get(member.parent) if member.parent else None
        identity = (member.world_size, member.comm_id, parent, member.color, member.own_tag)
        # Containers can share host name and pid, so ranks count apart wherever that is safe.
        by_rank = member.pid is None or member.comm_id or member.color
        device = (member.process, member.device, identity, member.rank if by_rank else None)
        keys[member] = (identity, seen[device])
        seen[device] += 1
    _place_strays(keys)
    for pool in _partition(members, keys.__getitem__):
        groups += _settle(pool)
    first_mention = {member: index for index, member in enumerate(members)}
    return sorted(groups, key=lambda group: min(map(first_mention.__getitem__, group.members)))


def _place_strays(keys: dict[Member, Hashable]) -> None:
    """A rank that never logged its communicator's id joins the only one that lacks this rank."""
    strays = [member for member in keys if not member.comm_id and not member.completed]
    known = _partition((member for member in keys if member.comm_id), keys.__getitem__)
    sizes = {member.world_size for member in strays}
    gaps = [(pool[0], {m.rank for m in pool}) for pool in known if pool[0].world_size in sizes]
    for member in strays:
        homes = [
            first
            for first, ranks in gaps
            if first.world_size == member.world_size and member.rank not in ranks
        ]
        if len(homes) == 1:
            keys[member] = keys[homes[0]]


def _partition(members: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    parts: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        parts[key(member)].append(member)
    return list(parts.values())


def _without_repeats(members: list[Member]) -> list[Member]:
    """A merged log and the files of its processes may both have been given."""
    files: dict[Hashable, str] = {}
    return [
        m
        for m in members
        if m.address is None
        or files.setdefault((m.process, m.address, m.comm_id, m.rank), m.file) == m.file
    ]


def _adopt_world_size(members: list[Member]) -> None:
    """Old versions print the size only when done, so a rank that hung has none."""
    sizes = {member.world_size for member in members if member.world_size}
    for member in members:
        if member.world_size is None:
            possible = [size for size in sizes if size > _highest_rank(member)]
            member.world_size = possible[0] if len(possible) == 1 else None


def _highest_rank(member: Member) -> int:
    named = [rank for entry in member.trees.values() for rank in (entry.parent, *entry.children)]
    named += [rank for ranks, _ in member.ring_orders.values() for rank in ranks]
    return max([member.rank, *named])


def _group(members: list[Member], grouped_by: str) -> Group:
    logged = members[0].world_size
    size = logged or max(map(_highest_rank, members)) + 1
    return Group(sorted(members, key=lambda m: m.rank), grouped_by, size, logged is not None)


def _has_each_rank_once(members: list[Member]) -> bool:
    return len({member.rank for member in members}) == len(members)


def _settle(pool: list[Member]) -> Iterator[Group]:
    first = pool[0]
    if _has_each_rank_once(pool):
        has_id = any(member.comm_id for member in pool)
        yield _group(pool, BY_ID if has_id else BY_SPLIT if first.color else _by_order(pool))
        return
    # Equal-sized communicators coexist: one per node, say, or one per device index.
    rest: list[Member] = []
    for component in _connected(pool):
        if _has_each_rank_once(component) and len(component) == first.world_size:
            yield _group(component, BY_LINKS)
        else:
            rest += component
    if rest:
        yield _group(rest, _by_order(rest) if _has_each_rank_once(rest) else UNDECIDED)


def _by_order(pool: list[Member]) -> str:
    """Ranks that fit together are strangers if every line on one pair names another peer."""
    by_rank = {member.rank: member for member in pool}
    for member in pool:
        fits: dict[int, bool] = defaultdict(bool)
        for link in member.links:
            if peer := by_rank.get(link.peer_rank):
                is_near = peer.host == member.host or not _is_within_host(link)
                tags = (None, peer.bus_id or link.peer_tag, str(peer.device))
                fits[peer.rank] |= is_near and link.peer_tag in tags
        if not all(fits.values()):
            return UNDECIDED
    return BY_ORDER


def _is_within_host(link: Link) -> bool:
    return link.route.transport in ("P2P", "SHM") and "MNNVL" not in link.route.via


def _connected(pool: list[Member]) -> list[list[Member]]:
    """Join two ranks wherever a transport line or a node count leaves only one possible peer."""
    leader = {member: member for member in pool}

    def find(member: Member) -> Member:
        while leader[member] is not member:
            leader[member] = member = leader[leader[member]]
        return member

    candidates: dict[Hashable, list[Member]] = defaultdict(list)
    for member in pool:
        for host in (member.host, None):
            for tag in {member.bus_id, str(member.device), None}:
                candidates[member.rank, host, tag].append(member)
    # A peer that is the only one logged need not be the only one there was.
    copies = Counter(member.rank for member in pool)
    everyone_logged = len(copies) == pool[0].world_size and len(set(copies.values())) == 1
    for member in pool:
        wanted: set[tuple[int, str | None, str | None]] = set()
        if member.node_count == 1:
            wanted.add((0, member.host, None))
        for link in member.links:
            if _is_within_host(link):
                wanted.add((link.peer_rank, member.host, link.peer_tag))
            elif everyone_logged:
                wanted.add((link.peer_rank, None, link.peer_tag))
        for key in wanted:
            if len(peers := candidates.get(key, [])) == 1:
                leader[find(member)] = find(peers[0])
    return _partition(pool, find)
