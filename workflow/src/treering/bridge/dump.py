"""Write FX graphs as JSON."""

import math
import re
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import fx

from treering.bridge import private
from treering.bridge.describe import (
    bound_arguments,
    describe_node,
    dtype_name,
    group_name,
    read_operator,
    value_of,
)
from treering.core.errors import StrPath
from treering.core.groups import format_group
from treering.estimators.calls import CollectiveCall, OpCall
from treering.graphs.format import Graph, GraphOf, Node, write_graph

_FRAME = re.compile(r'File "([^"]+)", line (\d+)[^\n]*(?:\n +([^\n]+))?')
_TORCH_DIR = str(Path(torch.__file__).parent)


def dump_graph(graph_module: fx.GraphModule, path: StrPath, *, rank: int | None = None) -> None:
    """Write a graph as JSON, for `compare_graphs` and for workloads.

    `rank` defaults to this process's. Weights and other values are not stored.
    """
    write_graph(to_graph(graph_module, rank), path)


def dump_compiled_graphs(directory: StrPath) -> None:
    """From now on, write each graph that torch.compile is about to schedule into `directory`.

    The files are rank0_graph0.json and so on. Inductor's graph cache is bypassed meanwhile.
    """
    indices = count()

    def dump(module: fx.GraphModule) -> None:
        graph = to_graph(module)
        graph.rank, graph.index = graph.rank or 0, next(indices)
        write_graph(graph, Path(directory, f"rank{graph.rank}_graph{graph.index}.json"))

    private.set_graph_pass("dump", dump)


def to_graph(module: fx.GraphModule, rank: int | None = None) -> Graph:
    encoder, in_world = _Encoder(), dist.is_available() and dist.is_initialized()
    nodes = encoder.nodes(module)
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

    def nodes(self, module: fx.GraphModule) -> list[Node]:
        return [self._node(module, node) for node in module.graph.nodes]

    def _node(self, module: fx.GraphModule, node: fx.Node) -> Node:
        call, value = describe_node(node), value_of(node)
        encoded = Node(
            name=node.name,
            op=node.op,
            target=target_name(node.target),
            args=self._arguments(node),
            call=call if isinstance(call, OpCall) else None,
            collective=call if isinstance(call, CollectiveCall) else None,
            source=_source(node),
        )
        if node.op in ("get_attr", "call_module"):
            held: Any = module
            for part in str(node.target).split("."):
                held = getattr(held, part)
            if isinstance(held, fx.GraphModule):
                encoded.body = self.nodes(held)
            elif node.op == "get_attr" and (value is None or isinstance(held, torch.ScriptObject)):
                encoded.args = {"0": self._value(held)}
            if node.op == "call_module":
                encoded.target = target_name(type(held))
        if encoded.body is None and node.op != "output":
            encoded.value = self._result(value)
        return encoded

    def _arguments(self, node: fx.Node) -> dict[str, Any]:
        op = read_operator(node.target) if node.op == "call_function" else None
        if op is None:
            positional = {str(index): value for index, value in enumerate(node.args)}
            return {
                k: self._value(v)
                for k, v in {**positional, **dict(sorted(node.kwargs.items()))}.items()
            }
        found = {}
        for argument, given in bound_arguments(node, op):
            if argument.name == "group_name":
                found[argument.name] = self._group(group_name(given))
            elif (value := self._value(given)) != self._value(argument.default):
                found[argument.name] = value
        return found

    def _group(self, name: str) -> dict[str, str]:
        if name not in self.groups:
            ranks = private.group_ranks(name)
            self.groups[name] = format_group(ranks) if ranks else None
        return {"group": name}

    def _result(self, value: Any) -> Any:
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
                shape, strides = (
                    [private.size_hint(n) for n in own] for own in (value.shape, steps)
                )
                return {"shape": shape, "strides": strides, "dtype": dtype_name(value.dtype)}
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
        return {"object": target_name(value)}


def _source(node: fx.Node) -> str | None:
    """The innermost line of the user's own code."""
    frames = _FRAME.findall(node.stack_trace or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_DIR)] or frames
    return f"{own[-1][0]}:{own[-1][1]} {own[-1][2].strip()}".strip() if own else None
