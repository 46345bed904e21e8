"""Write FX graphs as JSON."""

import inspect
import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import fx
from torch.fx.passes.shape_prop import TensorMetadata

from treering.core.errors import StrPath
from treering.core.groups import format_group, parse_group
from treering.graphs.format import GETITEM, Graph, GraphOf, Node, tagged, tensors_in, write_graph
from treering.ops.calls import CollectiveCall, OpCall, Tensor
from treering.ops.collectives import BARRIER, collective_kind
from treering.pytorch import private
from treering.pytorch.describe import (
    Argument,
    bound_arguments,
    describe_node,
    dtype_name,
    group_name,
    read_operator,
    value_of,
)

_FRAME = re.compile(r'File "([^"]+)", line (\d+)[^\n]*(?:\n +([^\n]+))?')
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|(?<=cuda):\d+")
_TORCH_DIR = str(Path(torch.__file__).parent)
_SIZES = "List[int]"

AnyGraph = fx.GraphModule | fx.Graph | torch.export.ExportedProgram


def dump_graph(graph_module: AnyGraph, path: StrPath, *, rank: int | None = None) -> None:
    """Write a graph as JSON, for `compare_graphs` and for workloads.

    `rank` defaults to this process's. Weights and other values are not stored.
    """
    write_graph(to_graph(graph_module, rank), path)


def dump_compiled_graphs(directory: StrPath) -> None:
    """From now on, write each graph that torch.compile is about to schedule into `directory`.

    The files are rank0_graph0.json and so on, and replace this rank's from an earlier run.
    Inductor's graph cache is bypassed meanwhile.
    """
    indices = count()

    def dump(module: fx.GraphModule) -> None:
        graph = to_graph(module)
        graph.rank, graph.index, graph.frame = graph.rank or 0, next(indices), private.compile_id()
        if not graph.index:  # What a longer run left would pass for part of this one.
            for old in Path(directory).glob(f"rank{graph.rank}_graph[0-9]*.json"):
                old.unlink()
        write_graph(graph, Path(directory, f"rank{graph.rank}_graph{graph.index}.json"))

    private.set_graph_pass("dump", dump)


def to_graph(module: AnyGraph, rank: int | None = None) -> Graph:
    graph = module if isinstance(module, fx.Graph) else getattr(module, "graph", None)
    if not isinstance(graph, fx.Graph):
        raise TypeError(f"expected an FX graph, not a {type(module).__name__}; trace it first")
    encoder, in_world = _Encoder(), dist.is_available() and dist.is_initialized()
    nodes = encoder.nodes(graph, module if isinstance(module, fx.GraphModule) else None)
    return GraphOf(
        rank=dist.get_rank() if rank is None and in_world else rank,
        world_size=dist.get_world_size() if in_world else None,
        groups=encoder.groups,
        nodes=nodes,
    )


def target_name(target: Any) -> str:
    """Never `str(target)`, which can hold an address."""
    if isinstance(target, str):
        return target
    owner = target if hasattr(target, "__name__") else type(target)
    module = getattr(owner, "__module__", None) or ""
    return private.operator_name(target) or f"{module.lstrip('_')}.{owner.__name__}"


class _Encoder:
    def __init__(self) -> None:
        self.groups: dict[str, str | None] = {}

    def nodes(self, graph: fx.Graph, owner: fx.GraphModule | None) -> list[Node]:
        owner = graph.owning_module if owner is None else owner
        done: dict[str, Node] = {}
        for node in graph.nodes:
            done[node.name] = encoded = self._node(owner, node)
            if encoded.target.startswith("c10d."):
                encoded.call, encoded.collective = None, self._eager_collective(encoded, done)
        return list(done.values())

    def _node(self, owner: fx.GraphModule | None, node: fx.Node) -> Node:
        call, value = describe_node(node), value_of(node)
        encoded = Node(
            name=node.name,
            op=node.op,
            target=target_name(node.target),
            args=dict(self._arguments(node)),
            call=call if isinstance(call, OpCall) else None,
            collective=call if isinstance(call, CollectiveCall) else None,
            source=_source(node),
        )
        if node.op in ("get_attr", "call_module") and owner is not None:
            held: Any = owner
            for part in str(node.target).split("."):
                held = getattr(held, part)
            if isinstance(held, fx.GraphModule):
                encoded.body = self.nodes(held.graph, held)
            elif node.op == "call_module":
                encoded.args["module"] = {"object": _ADDRESS.sub("", " ".join(repr(held).split()))}
                encoded.args["weights"] = self._value(list(held.parameters()))
            elif value is None or isinstance(held, torch.ScriptObject):
                encoded.args = {"0": self._value(held)}
            if node.op == "call_module":
                encoded.target = target_name(type(held))
        if encoded.body is None and node.op != "output":
            encoded.value = self._result(node.meta.get("tensor_meta") if value is None else value)
            number = private.number_hint(value)
            encoded.number = number if number is not None and math.isfinite(number) else None
        return encoded

    def _eager_collective(self, node: Node, done: dict[str, Node]) -> CollectiveCall | None:
        """`dist.all_reduce` and its kin, whose buffers and group are all among the arguments."""
        held = [
            node.args,
            *(done[name].args for name in node.inputs if done[name].op == "get_attr"),
        ]
        group = next(map(self.groups.get, tagged(held, "group")), None)
        kind = collective_kind(node.target.split(".")[1])
        sizes = [
            [
                Tensor(tuple(n or 0 for n in each["shape"]), None, each["dtype"]).size_bytes
                for name in tagged(argument, "node")
                for each in tensors_in(done[name].value)
            ]
            for argument in node.args.values()
        ]
        if group is None or kind is None or kind == BARRIER or not any(sizes):
            return None
        if kind == "send_recv":
            return CollectiveCall(kind, max(map(sum, sizes)), 2, None)
        return CollectiveCall(kind, max(map(sum, sizes)), len(parse_group(group)), group)

    def _arguments(self, node: fx.Node) -> Iterator[tuple[str, Any]]:
        op = read_operator(node.target) if node.op == "call_function" else None
        if op is None:
            for name, given in [*_name_positions(node), *sorted(node.kwargs.items())]:
                is_group = name == "group_name" or (name == "group" and isinstance(given, str))
                yield name, self._group(group_name(given)) if is_group else self._value(given)
            return
        for argument, given in bound_arguments(node, op):
            if argument.name == "group_name":
                yield argument.name, self._group(group_name(given))
            elif (value := self._value(given)) != self._value(argument.default):
                yield argument.name, value

    def _group(self, name: str) -> dict[str, str]:
        if name not in self.groups:
            ranks = private.group_ranks(name)
            self.groups[name] = format_group(ranks) if ranks else None
        return {"group": name}

    def _result(self, value: Any) -> Any:
        if isinstance(value, TensorMetadata):  # From ShapeProp.
            return _tensor(value.shape, value.stride, value.dtype)
        if isinstance(value, list | tuple):
            return [self._result(item) for item in value]
        # A number that a node yields is a rank's own business, like its constants.
        return self._value(value) if isinstance(value, torch.Tensor) else None

    def _value(self, value: Any) -> Any:
        if isinstance(value, torch.ScriptObject):
            value = private.script_object_value(value)
            return (
                self._value(value)
                if isinstance(value, dist.ProcessGroup)
                else {"object": str(value)}
            )
        match value:
            case fx.Node():
                return {"node": value.name}
            case float() if not math.isfinite(value):
                return {"number": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case torch.SymInt():
                return private.size_hint(value)
            case torch.Tensor():
                steps = value.stride() if value.layout == torch.strided else ()
                placed = getattr(value, "placements", None)
                return _tensor(value.shape, steps, value.dtype) | (
                    {"placements": str(placed)} if placed else {}
                )
            case list() | tuple():
                return [self._value(item) for item in value]
            case dict():
                return {"items": [[str(key), self._value(item)] for key, item in value.items()]}
            case slice():
                return {"slice": self._value([value.start, value.stop, value.step])}
            case torch.device():
                return {"device": value.type}  # Each rank has its own index.
            case torch.dtype() | torch.layout() | torch.memory_format():
                return {"torch": str(value).removeprefix("torch.")}
            case dist.ProcessGroup():
                return self._group(value.group_name)
            case dist.ReduceOp() if hasattr(value, "op"):
                return self._value(value.op)
        kind = type(value)
        # The members of an enumeration, and DTensor's placements, say which one they are.
        if hasattr(kind, "__members__") or hasattr(kind, "is_replicate"):
            return {"object": str(value)}
        return {"object": target_name(value)}


def _tensor(shape: Any, strides: Any, dtype: torch.dtype) -> dict[str, Any]:
    shape, strides = ([private.size_hint(n) for n in own] for own in (shape, strides))
    return {"shape": shape, "strides": strides, "dtype": dtype_name(dtype)}


def _name_positions(node: fx.Node) -> Iterator[tuple[str, Any]]:
    """Names tell a dimension, a root or a group from a constant, so find them without a schema."""
    signatures: tuple[tuple[Argument, ...], ...] = ()
    if node.op in ("call_function", "call_method") and target_name(node.target) != GETITEM:
        signatures = _signatures(node.target)
    in_sizes = False
    for index, given in enumerate(node.args):
        # Among overloads, one that takes an integer here is the one that a number selects.
        found = min(
            (own[index] for own in signatures if index < len(own)),
            key=lambda argument: (argument.kind != _SIZES, argument.kind != "int"),
            default=None,
        )
        in_sizes = in_sizes or (found is not None and found.kind == _SIZES)
        is_named = found is not None and (
            isinstance(given, int | float) or found.name in ("group", "group_name")
        )
        if type(given) is int and in_sizes and (found is None or found.kind == _SIZES):
            yield str(index), [given]  # As in x.view(4, 16). Lists must match.
        else:
            yield found.name if found and is_named else str(index), given


@cache
def _signatures(target: Any) -> tuple[tuple[Argument, ...], ...]:
    """The positional arguments of each form of a function, a method or an operator."""
    if inspect.isfunction(target):
        parameters = inspect.signature(target).parameters.values()
        positional = [
            p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        return (tuple(Argument(p.name, "", None, False) for p in positional),)
    name = target_name(target).rpartition(".")[2]
    overloads = private.overloads_of(target) or private.overloads_of(
        getattr(torch.ops.aten, name, None)
    )
    return tuple(
        tuple(argument for argument in op.arguments if not argument.keyword_only)
        for op in filter(None, map(read_operator, overloads))
        if any("Tensor" in argument.kind for argument in op.arguments)  # Not TorchScript's own.
    )


def _source(node: fx.Node) -> str | None:
    """The innermost line of the user's own code."""
    frames = _FRAME.findall(node.stack_trace or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_DIR)] or frames
    return f"{own[-1][0]}:{own[-1][1]} {own[-1][2].strip()}".strip() if own else None
