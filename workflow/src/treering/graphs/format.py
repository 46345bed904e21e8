"""The graph file: JSON with one node on each line."""

import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from treering.core.errors import InputError, StrPath
from treering.core.files import atomic_path, check_version
from treering.core.streams import detect_encoding, open_unpacked
from treering.ops.calls import CollectiveCall, OpCall

GRAPH_VERSION = 1
WAIT = "_c10d_functional.wait_tensor.default"
GETITEM = "operator.getitem"
_COMMUNICATES = re.compile(
    r"(_?c10d\w*|torch\.distributed\.(distributed_c10d|_functional_collectives|nn\.functional))"
    r"\.(?!\w*wait|get_|_?wrap)"
)

Item = TypeVar("Item")


class Node(Struct, omit_defaults=True):
    """Values are JSON, with {"node": name}, {"group": name}, {"dtype": ...} and the like as tags.

    A tensor in `value` is {"shape", "strides", "dtype"}. Arguments are keyed by their names in the
    op's schema, or by position where it has none, and those left at their default are left out.
    """

    name: str
    op: str
    target: str
    args: dict[str, Any] = {}
    value: Any = None
    call: OpCall | None = None
    collective: CollectiveCall | None = None
    body: "list[Node] | None" = None
    source: str | None = None
    number: bool | int | float | None = None  # The example value of a symbolic size.

    @property
    def is_communication(self) -> bool:
        return bool(_COMMUNICATES.match(self.target) or list(tagged(self.args, "group")))

    @property
    def priced(self) -> OpCall | CollectiveCall | None:
        return self.collective or self.call

    @property
    def example(self) -> Any:
        """What to hand to an op that reads this node."""
        return self.value if self.number is None else self.number

    @property
    def inputs(self) -> list[str]:
        return list(tagged(self.args, "node"))


class GraphOf(Struct, Generic[Item], kw_only=True):
    format_version: int = GRAPH_VERSION
    rank: int | None = None
    world_size: int | None = None
    index: int = 0  # Among the graphs that one rank compiled.
    frame: tuple[int, int] | None = None  # Dynamo's number for the code, and for its compilation.
    groups: dict[str, str | None] = {}  # The ranks of each, in order of first use.
    nodes: list[Item]


Graph = GraphOf[Node]
LazyGraph = GraphOf[Raw]
decode_node = msgspec.json.Decoder(Node).decode


def tagged(value: Any, tag: str) -> Iterator[Any]:
    """Every value under this tag, in order."""
    if isinstance(value, dict):
        if len(value) == 1 and isinstance(value.get(tag), str):
            yield value[tag]
            return
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from tagged(item, tag)


def tensors_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "shape" in value:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from tensors_in(item)


def encode_graph(graph: Graph) -> bytes:
    head = msgspec.json.encode(msgspec.structs.replace(graph, nodes=[])).removesuffix(b"]}")
    return head + b"\n" + b",\n".join(map(msgspec.json.encode, graph.nodes)) + b"\n]}\n"


def write_graph(graph: Graph, path: StrPath) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(encode_graph(graph))


def read_lazily(path: StrPath) -> LazyGraph:
    """With the nodes left undecoded, since most ranks repeat the same ones."""
    with open_unpacked(path) as stream:
        data = stream.read()
    if not data.startswith(b'{"'):
        data = data.decode(detect_encoding(data), errors="replace").encode()
    try:
        if version := re.search(rb'"format_version"\s*:\s*(\d+)', data):
            check_version(path, int(version[1]), GRAPH_VERSION)
            return msgspec.json.decode(data, type=LazyGraph)
        cause = "it has no format_version"
    except msgspec.DecodeError as error:
        cause = stream.damage or str(error)
    raise InputError(path, f"is not a graph from dump_graph: {cause}")


def read_node(raw: Raw | bytes, path: StrPath, index: int) -> Node:
    try:
        return decode_node(raw)
    except msgspec.DecodeError as error:
        raise InputError(path, f"node {index} is damaged: {error}", index + 2) from None


def read_graph(path: StrPath) -> Graph:
    lazy = read_lazily(path)
    nodes = [read_node(raw, path, index) for index, raw in enumerate(lazy.nodes)]
    head: dict[str, Any] = msgspec.structs.asdict(lazy) | {"nodes": nodes}
    return GraphOf(**head)
