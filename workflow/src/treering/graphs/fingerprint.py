"""What of a graph must be the same on every rank, and what may differ."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from treering.core.errors import InputError, StrPath
from treering.core.groups import parse_group
from treering.graphs.format import GETITEM, LazyGraph, Node, read_node

SLICE_OFFSET = "slice offsets"
SHARD_INDEX = "the index of their shard"
PEER = "the peers of sends and receives"
CONSTANT = "constants"

_AXIS_ARGUMENT = re.compile(
    r"\w*dim\w*|axis\d?|axes|source|destination|groups"
    r"|\w*size\w*|length|k|step|chunks|sections|repeats"
)
_OFFSET_ARGUMENTS = ("start", "end", "storage_offset", "index")
_OPEN_END = 2**62
_SPLITS = re.compile(r"split|chunk|unbind")
_POINT_TO_POINT = re.compile(r"send|recv|p2p")


class Facts(NamedTuple):
    """One node, sorted into what must match and what may not."""

    node: Node
    signature: str  # All that must match, except for its wiring and its group.
    inputs: tuple[str, ...]
    groups: tuple[str, ...]
    tolerated: tuple[tuple[str, str], ...]  # The kind of each such value, and the value.
    item: int | None  # A getitem's index, which may differ if it picks a row or a rank's shard.
    pattern: int  # Shared by nodes that differ only in tolerated values and in group.


def node_facts(node: Node, patterns: dict[object, int]) -> Facts:
    inputs: list[str] = []
    groups: list[str] = []

    def blank(value: Any) -> Any:
        if isinstance(value, list):
            return [blank(item) for item in value]
        if not isinstance(value, dict):
            return value
        for tag, found in (("node", inputs), ("group", groups)):
            if len(value) == 1 and isinstance(value.get(tag), str):
                found.append(value[tag])
                return tag
        return {key: blank(item) for key, item in value.items()}

    args, tolerated, item = {}, [], None
    is_communication = node.is_communication
    for name, value in node.args.items():
        if node.target == GETITEM and name == "1" and isinstance(value, int):
            item = value
        elif node.target == GETITEM and name == "1":
            args[name] = blank(_without_offsets(value, node))
            tolerated.append((SLICE_OFFSET, json.dumps(value)))
        elif kind := _tolerance(node, name, value, is_communication):
            tolerated.append((kind, f"{name}={value}"))
        else:
            args[name] = blank(value)
    if node.target.startswith("aten.slice.") and node.value is None:
        args["length"] = _length(node.args.get("start"), node.args.get("end"))
    # The names of inputs and attributes are the tracer's, and mean nothing.
    target = node.target if node.op.startswith("call") else ""
    body = _body_digest(node.body, patterns, groups, tolerated) if node.body else None
    signature = json.dumps([node.op, target, args, node.value, body], sort_keys=True)
    pattern = patterns.setdefault((signature, node.name, *inputs), len(patterns))
    return Facts(node, signature, tuple(inputs), tuple(groups), tuple(tolerated), item, pattern)


def _tolerance(node: Node, name: str, value: Any, is_communication: bool) -> str | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_number = is_number or (isinstance(value, dict) and "number" in value)
    if is_communication:
        return PEER if name in ("dst", "src") and _POINT_TO_POINT.search(node.target) else None
    if name in _OFFSET_ARGUMENTS and (is_number or value is None):
        return SLICE_OFFSET
    return CONSTANT if is_number and not _AXIS_ARGUMENT.fullmatch(name) else None


def _without_offsets(index: Any, node: Node) -> Any:
    """What must match of a subscript: which axes it cuts, and to what length."""
    if isinstance(index, list):
        return [_without_offsets(part, node) for part in index]
    if isinstance(index, dict) and "slice" in index:
        *ends, step = index["slice"]
        computed = [end for end in ends if isinstance(end, dict)]
        # Where the result's shape is known, that is compared instead.
        return {"slice": [computed, step, _length(*ends) if node.value is None else None]}
    return "offset" if type(index) is int else index


def _length(start: Any, end: Any) -> int | None:
    start = start or 0
    is_plain = isinstance(start, int) and isinstance(end, int) and 0 <= start <= end < _OPEN_END
    return end - start if is_plain else None


def _body_digest(
    body: list[Node],
    patterns: dict[object, int],
    groups: list[str],
    tolerated: list[tuple[str, str]],
) -> str:
    facts = [node_facts(node, patterns) for node in body]
    groups += [group for each in facts for group in each.groups]
    tolerated += [value for each in facts for value in each.tolerated]
    return _digest([(*entry[:2], *entry[3:]) for entry in entries(facts, lambda _: "")])


class Entry(NamedTuple):
    """A node as it is compared."""

    signature: str
    wiring: tuple[int, ...]
    groups: tuple[str, ...]
    item: int | None


def entries(facts: list[Facts], label_group: Callable[[str], str]) -> list[Entry]:
    positions = {each.node.name: index for index, each in enumerate(facts)}
    free = _free_to_choose(facts)
    found = []
    for each in facts:
        wiring = tuple(positions.get(name, -1) for name in each.inputs)
        item = each.item
        if item is not None and each.inputs and each.inputs[0] in free:
            item = None
            if _SPLITS.search(facts[wiring[0]].node.target):
                # Whichever piece of a split a rank takes, it reads from that split.
                positions[each.node.name] = wiring[0]
        found.append(Entry(each.signature, wiring, tuple(map(label_group, each.groups)), item))
    return found


def _free_to_choose(facts: list[Facts]) -> set[str]:
    """The tensors and splits of which each rank may take its own part.

    Not a split whose pieces are all used, as for query, key and value: there the index is wiring.
    """
    read = {name for each in facts for name in each.inputs}
    taken: dict[str, set[int]] = defaultdict(set)
    for each in facts:
        if each.item is not None and each.inputs and each.node.name in read:
            taken[each.inputs[0]].add(each.item)

    def is_free(node: Node) -> bool:
        if isinstance(node.value, dict) or (node.op == "placeholder" and node.value is None):
            return True
        pieces = max(len(node.value or ()), 2)
        return bool(_SPLITS.search(node.target)) and len(taken[node.name]) < pieces

    return {each.node.name for each in facts if is_free(each.node)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class RankGraph:
    rank: int
    facts: list[Facts]
    groups: dict[str, str | None]
    digest: str

    def group_label(self, name: str) -> str:
        return _group_label(self.groups, name)


def _group_label(groups: dict[str, str | None], name: str) -> str:
    """Ranks have their own groups under their own names. What they share is the order and size."""
    ranks = groups.get(name)
    order = list(groups).index(name) if name in groups else -1
    return f"{order}:{len(parse_group(ranks)) if ranks else '?'}"


class Fingerprinter:
    """Remembers the nodes that it has seen, so that a thousand like ranks cost little."""

    def __init__(self) -> None:
        self._facts: dict[bytes, Facts] = {}
        self._patterns: dict[object, int] = {}
        self._digests: dict[object, str] = {}

    def add(self, rank: int, graph: LazyGraph, path: StrPath) -> RankGraph:
        known, lines = self._facts, list(map(bytes, graph.nodes))
        for index, line in enumerate(lines):
            if line not in known:
                known[line] = node_facts(read_node(line, path, index), self._patterns)
        facts = [known[line] for line in lines]
        try:
            labels = {name: _group_label(graph.groups, name) for name in graph.groups}
        except ValueError:
            raise InputError(path, "its groups are not lists of ranks", 1) from None
        varying = [
            (f.item, *map(labels.get, f.groups)) for f in facts if f.groups or f.item is not None
        ]
        key = (hash(tuple([each.pattern for each in facts])), len(facts), *varying)
        if key not in self._digests:
            self._digests[key] = _digest(entries(facts, lambda name: labels.get(name, "?")))
        return RankGraph(rank, facts, graph.groups, self._digests[key])
