"""Whether the members of each group mean the same group, and reach its collectives in one order."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from treering.core.groups import format_group, parse_group
from treering.core.phrases import numbered
from treering.graphs.fingerprint import PEER, RankGraph

Groups = Mapping[str, str | None]
_WORLD = "0"  # The name of the default group.


class Quarrel(NamedTuple):
    ranks: list[int]
    text: str


def group_shape(ranks: str | None) -> str:
    """The same for all groups of one mesh axis."""
    members = parse_group(ranks) if ranks else []
    return format_group(rank - members[0] for rank in members)


def check_groups(groups_of_rank: Mapping[int, Groups]) -> Quarrel | None:
    """For ranks with one fingerprint: their n-th groups must fit together."""
    return _check_members(groups_of_rank) or _check_names(groups_of_rank)


def _check_names(groups_of_rank: Mapping[int, Groups]) -> Quarrel | None:
    """For groups whose members are unknown. PyTorch gives a group one name on all its ranks."""
    users: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    places: dict[str, Counter[int]] = defaultdict(Counter)
    for rank, groups in groups_of_rank.items():
        for position, (name, ranks) in enumerate(groups.items()):
            if ranks is None:
                users[position][name].append(rank)
                places[name][position] += 1
    for position, by_name in sorted(users.items()):
        usual, most = max(by_name.items(), key=lambda pair: len(pair[1]))
        odd = {
            name: ranks
            for name, ranks in by_name.items()
            if places[name].most_common(1)[0][0] != position
            or (name != usual and (len(ranks) == 1 < len(most) or _WORLD in by_name))
        }
        if odd:
            name = next(iter(odd))
            return Quarrel(
                sorted(rank for own in odd.values() for rank in own),
                f'rank {odd[name][0]} uses the group named "{name}" where other ranks do not',
            )
    return None


def _check_members(groups_of_rank: Mapping[int, Groups]) -> Quarrel | None:
    used = {rank: list(groups.items()) for rank, groups in groups_of_rank.items()}
    blame: Counter[int] = Counter()
    first: str | None = None
    for position in range(min(map(len, used.values()))):
        claims: dict[str, list[int]] = defaultdict(list)
        for rank, groups in used.items():
            if ranks := groups[position][1]:
                claims[ranks].append(rank)
        for ranks, claimants in claims.items():
            names = [used[rank][position][0] for rank in claimants]
            name, members = Counter(names).most_common(1)[0][0], parse_group(ranks)
            leader = claimants[names.index(name)]
            for member in [rank for rank in members if rank in used]:
                own_name, own_ranks = used[member][position]
                # Two groups can have the same members. Then only their names tell them apart.
                swapped = own_name != name and groups_of_rank[member].get(name) == ranks
                if own_ranks not in (ranks, None) or swapped:
                    blame.update([member] * len(claimants) + claimants)
                    theirs = (
                        f"another group of the same ranks ({own_name})"
                        if swapped
                        else f"ranks {own_ranks}"
                    )
                    first = (
                        first
                        or f"where rank {leader} uses the group of ranks {ranks}, "
                        f"rank {member} uses {theirs}"
                    )
            for outsider in [rank for rank in claimants if rank not in members]:
                blame[outsider] += len(used)
                first = (
                    first or f"rank {outsider} uses the group of ranks {ranks}, which it is not in"
                )
    if first is None:
        return None
    return Quarrel(sorted(rank for rank in blame if blame[rank] == max(blame.values())), first)


def check_order(graphs: Sequence[RankGraph]) -> Quarrel | None:
    """For ranks whose graphs differ by design: play their collectives, and see who is stuck."""
    queues = {
        graph.rank: deque(
            (ranks, facts.node.target, facts.signature)
            for facts in graph.facts
            for ranks in map(graph.groups.get, facts.groups)
            if ranks and not any(kind == PEER for kind, _ in facts.tolerated)
        )
        for graph in graphs
    }
    ready = deque(queues)
    while ready:
        if queue := queues[ready.popleft()]:
            call = queue[0]
            members = [rank for rank in parse_group(call[0]) if rank in queues]
            if members and all(queues[rank] and queues[rank][0] == call for rank in members):
                for rank in members:
                    queues[rank].popleft()
                ready += members
    stuck: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for rank, queue in queues.items():
        if queue:
            stuck[queue[0]].append(rank)
    if not stuck:
        return None
    places = [
        f"{numbered('rank', own)} in {call[1]} of ranks {call[0]}" for call, own in stuck.items()
    ]
    text = f"the job would hang with {'; '.join(places[:4])}, which the other members do not match"
    return Quarrel(sorted(rank for own in stuck.values() for rank in own), text)
