"""What of a graph must be the same on every rank, and what may differ."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from treering.core.errors import InputError, StrPath
from treering.core.groups import parse_group
from treering.graphs.format import GETITEM, LazyGraph, Node, read_node, tensors_in

SLICE_OFFSET = "slice offsets"
SHARD_INDEX = "the index of their shard"
PEER = "the peers of sends and receives"
CONSTANT = "constants"

_AXIS_ARGUMENT = re.compile(r"dim\w*|axis|axes|groups|output_size|size|step|split_size\w*|chunks")
_OFFSET_ARGUMENTS = ("start", "end", "storage_offset", "index")
_SPLITS = re.compile(r"split|chunk|unbind")
_POINT_TO_POINT = re.compile(r"send|recv|p2p")


class Facts(NamedTuple):
    """One node, sorted into what must match and what may not."""

    node: Node
    signature: str  # All that must match, except for its wiring and its group.
    inputs: tuple[str, ...]
    groups: tuple[str, ...]
    tolerated: tuple[tuple[str, str], ...]  # The kind of each such value, and the value.
    item: int | None  # A getitem's index, which may differ only if it picks from a split.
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
        elif kind := _tolerance(node, name, value, is_communication):
            tolerated.append((kind, f"{name}={value}"))
        else:
            args[name] = blank(value)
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
    if (
        node.target == GETITEM
        and name == "1"
        and not list(tensors_in(value))
        and "slice" in str(value)
    ):
        return SLICE_OFFSET if "'node'" not in str(value) else None
    return CONSTANT if is_number and not _AXIS_ARGUMENT.fullmatch(name) else None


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
    found = []
    for each in facts:
        wiring = tuple(positions.get(name, -1) for name in each.inputs)
        item = each.item
        if item is not None and wiring and _SPLITS.search(facts[wiring[0]].node.target):
            # Whichever piece of a split a rank takes, it reads from that split.
            item, positions[each.node.name] = None, wiring[0]
        found.append(Entry(each.signature, wiring, tuple(map(label_group, each.groups)), item))
    return found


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
