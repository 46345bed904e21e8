"""Align two graphs, and say where they part."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from treering.graphs.fingerprint import Entry, RankGraph, entries
from treering.graphs.format import Node, tensors_in

_MOST_LINES = 12
_LONGEST_LINE = 160
_MOST_EDITS = 200  # In one search, whose cost is their square.

Pair = tuple[int | None, int | None]  # Positions in the reference and in the other graph.


@dataclass(frozen=True, slots=True)
class Difference:
    first_node: int
    source: str | None
    lines: list[str]
    changes: int
    only_in_reference: dict[str, int]
    only_here: dict[str, int]
    affects_collectives: bool
    only_sizes_differ: bool


def diff_graphs(
    reference: RankGraph, other: RankGraph, label: Callable[[RankGraph, str], str]
) -> Difference | None:
    ours, theirs = (entries(g.facts, lambda name, g=g: label(g, name)) for g in (reference, other))  # type: ignore[misc]
    pairs = list(_align(reference, ours, other, theirs))
    partner = {left: right for left, right in pairs if left is not None and right is not None}
    matched = set(partner.values())
    changed: list[Pair] = []
    for left, right in pairs:
        if left is None or right is None or _local(ours[left]) != _local(theirs[right]):
            changed.append((left, right))
            continue
        # Reading from a node that only one side has follows from that node, and is no news.
        inputs = zip(ours[left].wiring, theirs[right].wiring, strict=True)
        if any(a in partner and b in matched and partner[a] != b for a, b in inputs):
            changed.append((left, right))
    if not changed:
        return None
    nodes = [
        (None if a is None else reference.facts[a].node, None if b is None else other.facts[b].node)
        for a, b in changed
    ]
    lines = [
        f"{sign} {_describe(node, graph)}"[:_LONGEST_LINE]
        for pair in nodes[:_MOST_LINES]
        for sign, node, graph in zip("-+", pair, (reference, other), strict=True)
        if node
    ]
    counts = [
        Counter(f.node.target for f in g.facts if f.node.op.startswith("call"))
        for g in (reference, other)
    ]
    collectives = [
        [
            _local(entry)
            for entry, facts in zip(own, g.facts, strict=True)
            if facts.groups or facts.node.is_communication
        ]
        for own, g in ((ours, reference), (theirs, other))
    ]
    touched = [node for pair in nodes for node in pair if node]
    return Difference(
        first_node=next(position for position in reversed(changed[0]) if position is not None),
        source=next((node.source for node in reversed(nodes[0]) if node and node.source), None)
        or next((node.source for node in touched if node.source), None),
        lines=lines,
        changes=len(changed),
        only_in_reference=dict(counts[0] - counts[1]),
        only_here=dict(counts[1] - counts[0]),
        affects_collectives=collectives[0] != collectives[1]
        or any(n.is_communication for n in touched),
        only_sizes_differ=all(a and b and a.target == b.target for a, b in nodes)
        and any(a and b and _shapes(a) != _shapes(b) for a, b in nodes),
    )


def _local(entry: Entry) -> tuple[object, ...]:
    return entry.signature, entry.groups, entry.item


def _shapes(node: Node) -> list[object]:
    return [tensor["shape"] for tensor in tensors_in(node.value)]


def _align(
    left: RankGraph, ours: list[Entry], right: RankGraph, theirs: list[Entry]
) -> Iterator[Pair]:
    """The equal ends first, which is quick. What lies between them is aligned by op."""
    shortest, head, tail = min(len(ours), len(theirs)), 0, 0
    while head < shortest and ours[head] == theirs[head]:
        head += 1
    while tail < shortest - head and _local(ours[-1 - tail]) == _local(theirs[-1 - tail]):
        tail += 1
    yield from ((index, index) for index in range(head))
    ops = [
        [
            f.node.target if f.node.op.startswith("call") else f.node.op
            for f in g.facts[head : len(g.facts) - tail]
        ]
        for g in (left, right)
    ]
    a0 = b0 = 0
    for a1, b1 in [*_common(ops[0], ops[1]), (len(ops[0]), len(ops[1]))]:
        lefts, rights = range(head + a0, head + a1), range(head + b0, head + b1)
        if len(lefts) == len(rights):
            yield from zip(lefts, rights, strict=True)
        else:
            yield from [*((a, None) for a in lefts), *((None, b) for b in rights)]
        if a1 < len(ops[0]):
            yield head + a1, head + b1
        a0, b0 = a1 + 1, b1 + 1
    yield from ((len(ours) - back, len(theirs) - back) for back in range(tail, 0, -1))


class _Path(NamedTuple):
    """An edit, the run of equal ops after it, and what came before."""

    left: int
    right: int
    run: int
    before: "_Path | None"


def _common(left: list[str], right: list[str]) -> list[tuple[int, int]]:
    """The positions that match, by Myers' method. difflib takes minutes on repeated layers."""

    def extend(a: int, b: int, before: _Path | None) -> _Path:
        run = 0
        while a + run < len(left) and b + run < len(right) and left[a + run] == right[b + run]:
            run += 1
        return _Path(a + run, b + run, run, before)

    best = extend(0, 0, None)
    front, edits = [best], 0
    while best.left < len(left) and best.right < len(right):
        edits += 1
        furthest: dict[int, tuple[int, _Path]] = {}  # On each diagonal.
        for path in front if edits % _MOST_EDITS else [best]:
            for a, b in ((path.left + 1, path.right), (path.left, path.right + 1)):
                if a - b not in furthest or a > furthest[a - b][0]:
                    furthest[a - b] = a, path
        front = [extend(a, a - diagonal, path) for diagonal, (a, path) in furthest.items()]
        best = max(front, key=lambda path: path.left + path.right)
    pairs: list[tuple[int, int]] = []
    step: _Path | None = best
    while step:
        pairs += [(step.left - back, step.right - back) for back in range(1, step.run + 1)]
        step = step.before
    return pairs[::-1]


def _describe(node: Node, graph: RankGraph) -> str:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        if not isinstance(value, dict):
            return json.dumps(value)
        if "shape" in value:
            return f"{value['dtype']}{value['shape']}{value.get('placements', '')}"
        if isinstance(value.get("group"), str):
            return f"ranks {graph.groups.get(value['group']) or value['group']}"
        return str(next(iter(value.values()))) if len(value) == 1 else json.dumps(value)

    shown = [
        text(v) if isinstance(v, dict) or k.isdecimal() else f"{k}={text(v)}"
        for k, v in node.args.items()
    ]
    call = (
        f"{node.target}({', '.join(shown)})"
        if node.op.startswith("call")
        else " ".join([node.op, *shown])
    )
    body = (
        f" with a body of {', '.join(n.target for n in node.body if n.op.startswith('call'))}"
        if node.body
        else ""
    )
    result = f" -> {text(node.value)}" if node.value is not None else ""
    strides = (
        f" strides {node.value['strides']}"
        if isinstance(node.value, dict) and _is_unusual(node.value)
        else ""
    )
    return f"{node.name} = {call}{body}{result}{strides}"


def _is_unusual(tensor: dict[str, Any]) -> bool:
    strides = [
        s
        for s, n in zip(tensor.get("strides", []), tensor.get("shape", []), strict=False)
        if n != 1 and s is not None
    ]
    return strides != sorted(strides, reverse=True) or strides[-1:] not in ([], [1])
