"""The SPMD check: do all ranks run the same graph, and if not, who differs and where?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike

from treering.core.errors import InputError, StrPath
from treering.core.phrases import counted, listed, numbered
from treering.graphs.agreement import check_groups, check_order, group_shape
from treering.graphs.diff import Difference, diff_graphs
from treering.graphs.fingerprint import SHARD_INDEX, Fingerprinter, RankGraph
from treering.graphs.format import read_lazily

SPMD_VERSION = 1
_MOST_DIFFS = 4


@dataclass(frozen=True, slots=True)
class GraphVariant:
    """The ranks that share one graph."""

    ranks: list[int]
    nodes: int
    digest: str
    is_reference: bool
    difference: Difference | None = None


@dataclass(slots=True)
class SpmdReport:
    """The outcome of an SPMD check. `str()` gives the readable report."""

    ranks: list[int] = field(default_factory=list)
    odd_ranks: list[int] = field(default_factory=list)
    variants: list[GraphVariant] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.odd_ranks

    @property
    def headline(self) -> str:
        if not self.ok:
            verb = "differs" if len(self.odd_ranks) == 1 else "differ"
            return f"SPMD check failed: {numbered('rank', self.odd_ranks)} {verb}."
        if len(self.ranks) == 1:
            return "SPMD check passed: there is only one rank's graph, so nothing was compared."
        return f"SPMD check passed: the graphs of {numbered('rank', self.ranks)} agree."

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.lines, *(f"Note: {note}" for note in self.notes)])

    def blame(self, ranks: Iterable[int]) -> None:
        self.odd_ranks = sorted({*self.odd_ranks, *ranks})


def compare_graphs(
    paths: Iterable[StrPath], *, rank_sets: Sequence[Sequence[int]] = ()
) -> SpmdReport:
    """Compare the files that `dump_graph` wrote on each rank.

    `rank_sets` names sets of ranks whose graphs differ by design, such as pipeline stages. Each is
    compared within itself, and across them only the collectives must fit together.
    """
    if isinstance(paths, str | PathLike):
        raise TypeError("compare_graphs takes a list of paths, one for each rank")
    fingerprinter, world_size = Fingerprinter(), 0
    by_index: dict[int, dict[int, RankGraph]] = defaultdict(dict)
    files: dict[tuple[int, int], StrPath] = {}
    for position, path in enumerate(paths):
        graph = read_lazily(path)
        rank = position if graph.rank is None else graph.rank
        if (graph.index, rank) in files:
            cause = (
                f"is a graph of rank {rank}, and so is {files[graph.index, rank]}; give one job's"
            )
            raise InputError(path, cause, 1)
        files[graph.index, rank] = path
        by_index[graph.index][rank] = fingerprinter.add(rank, graph, path)
        world_size = max(world_size, graph.world_size or 0)
    if not files:
        raise ValueError("compare_graphs needs at least one path")
    report = SpmdReport(ranks=sorted({rank for _, rank in files}))
    for index, graphs in sorted(by_index.items()):
        report.lines += [f"Graph {index}:"] if len(by_index) > 1 else []
        for rank in report.ranks:  # A rank that compiled fewer graphs differs.
            graphs.setdefault(rank, RankGraph(rank, [], {}, "none"))
        compare_ranks([graphs[rank] for rank in report.ranks], rank_sets, report)
    if absent := set(range(world_size)) - set(report.ranks):
        report.notes.append(f"there is no graph of {numbered('rank', absent)}.")
    return report


def compare_ranks(
    graphs: Sequence[RankGraph], rank_sets: Sequence[Sequence[int]], report: SpmdReport
) -> None:
    set_of = {rank: number for number, ranks in enumerate(rank_sets) for rank in ranks}
    for own in _classes(graphs, lambda graph: set_of.get(graph.rank)):
        _compare_set(own, report)
    if rank_sets and report.ok and (quarrel := check_order(graphs)):
        report.blame(quarrel.ranks)
        report.lines.append(f"Across the sets of ranks, {quarrel.text}.")


def _classes(
    graphs: Iterable[RankGraph], key: Callable[[RankGraph], object]
) -> list[list[RankGraph]]:
    """The largest first, and among equals that of the lowest rank."""
    classes: dict[object, list[RankGraph]] = defaultdict(list)
    for graph in graphs:
        classes[key(graph)].append(graph)
    return sorted(classes.values(), key=len, reverse=True)


def _label_with_shape(graph: RankGraph, name: str) -> str:
    return f"{graph.group_label(name)}:{group_shape(graph.groups.get(name))}"


def _compare_set(graphs: list[RankGraph], report: SpmdReport) -> None:
    classes, label = _classes(graphs, lambda graph: graph.digest), RankGraph.group_label
    quarrel = check_groups({graph.rank: graph.groups for graph in classes[0]})
    if quarrel:
        # Groups of unlike shape are fine as long as they fit together. These do not.
        by_shape = _classes(
            classes[0], lambda graph: tuple(map(group_shape, graph.groups.values()))
        )
        if len(by_shape) == 1:
            by_shape = _classes(classes[0], lambda graph: graph.rank in quarrel.ranks)
            report.blame(quarrel.ranks if len(by_shape) == 1 else [])
        classes = sorted([*by_shape, *classes[1:]], key=len, reverse=True)
        label = _label_with_shape  # type: ignore[assignment]
    reference, *others = classes
    report.blame(graph.rank for own in others for graph in own)
    if others and 2 * len(reference) <= len(graphs):
        report.lines.append("No graph has a majority, so the largest set stands as the reference.")
    for position, own in enumerate(classes):
        shown = 0 < position <= _MOST_DIFFS
        difference = diff_graphs(reference[0], own[0], label) if shown else None
        variant = GraphVariant(
            [g.rank for g in own], len(own[0].facts), own[0].digest, not position, difference
        )
        report.variants.append(variant)
        report.lines += _describe(variant, bool(others)) if position <= _MOST_DIFFS else []
    if len(others) > _MOST_DIFFS:
        report.lines.append(f"  and {counted(len(others) - _MOST_DIFFS, 'more different graph')}")
    if quarrel:
        report.lines.append(
            f"The groups do not fit together, which affects collectives: {quarrel.text}."
        )
    report.notes += [note for note in _tolerated(reference) if note not in report.notes]


def _describe(variant: GraphVariant, has_rivals: bool) -> Iterator[str]:
    role = " (the reference)" if variant.is_reference and has_rivals else ""
    yield f"  {numbered('rank', variant.ranks)}: {counted(variant.nodes, 'node')}{role}"
    if (difference := variant.difference) is None:
        return
    source = f", from {difference.source}" if difference.source else ""
    yield (
        f"    The first of {counted(difference.changes, 'difference')} is at node "
        f"{difference.first_node}{source}:"
    )
    yield from (f"      {line}" for line in difference.lines)
    for side, ops in (
        ("in the reference", difference.only_in_reference),
        ("here", difference.only_here),
    ):
        if ops:
            yield f"    Only {side}: {listed(f'{op} ×{count}' for op, count in ops.items())}."
    if difference.only_sizes_differ:
        yield (
            "    The ops are the same and their sizes are not, as with uneven shards. "
            "Pad the tensors so that they divide evenly."
        )
    if difference.affects_collectives:
        yield "    Collectives are affected, so the job can hang or compute wrong values."
    else:
        yield (
            "    No collective differs, "
            "but the scheduler may order them differently on these ranks."
        )


def _tolerated(graphs: list[RankGraph]) -> Iterator[str]:
    first = graphs[0]
    names: dict[str, dict[str, None]] = defaultdict(dict)
    pieces = {each.node.name for each in first.facts if each.item is not None}
    for graph in graphs[1:]:
        for ours, theirs in zip(first.facts, graph.facts, strict=True):
            if ours is not theirs:
                kinds = {kind for kind, _ in set(ours.tolerated) ^ set(theirs.tolerated)}
                other_piece = ours.inputs != theirs.inputs and not pieces.isdisjoint(ours.inputs)
                for kind in kinds | (
                    {SHARD_INDEX} if other_piece or ours.item != theirs.item else set()
                ):
                    names[kind][ours.node.name] = None
    if any(graph.groups != first.groups for graph in graphs):
        yield "ranks have their own groups, or their own names for them, which is tolerated."
    if None in first.groups.values():
        yield (
            "some groups did not exist where the graphs were dumped, "
            "so only their names were checked."
        )
    for kind, nodes in sorted(names.items()):
        yield f"ranks differ in {kind} (at {listed(nodes, 3)}), which is tolerated."
