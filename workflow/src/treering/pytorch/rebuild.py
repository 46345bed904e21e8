"""Turn a stored graph back into FX nodes, or one stored op into a call on real tensors."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import fx

from treering.core.groups import parse_group
from treering.graphs.format import GETITEM, WAIT, Graph, Node
from treering.ops.calls import FREE_OPS
from treering.pytorch import private
from treering.pytorch.describe import read_operator

Decoders = Mapping[str, Callable[[Any], Any]]


def resolve_target(target: str) -> Any:
    """The operator of this name if this process knows it. A stored name imports no user's code."""
    if target == GETITEM:
        return operator.getitem
    if target.startswith(("prims.", "inductor")):
        private.register_inductor_ops()
    found: Any = torch.ops
    for part in target.split("."):
        found = getattr(found, part, None)
    return found if callable(found) and read_operator(found) else None


def decode(value: Any, decoders: Decoders) -> Any:
    if isinstance(value, list):
        return [decode(item, decoders) for item in value]
    if not isinstance(value, dict):
        return value
    if "shape" in value:
        return decoders["tensor"](value)
    ((tag, content),) = value.items()
    if tag == "torch":
        found = getattr(torch, content, None)
        return (
            found if isinstance(found, torch.dtype | torch.layout | torch.memory_format) else None
        )
    return float(content) if tag == "number" else decoders.get(tag, lambda _: None)(content)


def call_arguments(
    target: Any, args: Mapping[str, Any], decoders: Decoders
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    values = {name: decode(value, decoders) for name, value in args.items()}
    op = read_operator(target)
    if op is None:
        return tuple(values.values()), {}
    positional = tuple(values.get(a.name, a.default) for a in op.arguments if not a.keyword_only)
    return positional, {
        a.name: values[a.name] for a in op.arguments if a.keyword_only and a.name in values
    }


def geometry(spec: Mapping[str, Any]) -> tuple[list[int], list[int]]:
    """A size that depends on data counts as 1."""
    shape = [1 if length is None else length for length in spec["shape"]]
    return shape, [1 if stride is None else stride for stride in spec["strides"]] or [1] * len(
        shape
    )


def opaque(*inputs: Any) -> None:
    """Stands for an op that this process does not know. It is ordered, and never run."""


def rebuild_module(graph: Graph) -> fx.GraphModule:
    """With meta tensors, which the scheduler counts as memory. Needs a fake process group."""
    rebuilt, nodes = fx.Graph(), dict[str, fx.Node]()
    names = {name: _new_group(ranks) for name, ranks in graph.groups.items()}
    decoders = {
        "node": nodes.__getitem__,
        "group": names.__getitem__,
        "device": lambda _: torch.device("meta"),
        "tensor": _meta_tensor,
    }
    for node in graph.nodes:
        inputs = tuple(nodes[name] for name in node.inputs)
        target = resolve_target(node.target) if node.op == "call_function" else None
        if node.op == "output":
            rebuilt.output(inputs)
            continue
        if not node.op.startswith("call"):
            new = rebuilt.placeholder(f"input{len(nodes)}")
        elif target is None or not _can_schedule(node, inputs):
            new = rebuilt.call_function(opaque, inputs)
        else:
            new = rebuilt.call_function(target, *call_arguments(target, node.args, decoders))
        new.meta["val"], new.meta["stored_name"] = decode(node.example, decoders), node.name
        if node.call and node.call.name in FREE_OPS and inputs and "empty" not in node.target:
            new.meta["val"] = _share_storage(new, inputs[0].meta["val"])
        nodes[node.name] = new
    return fx.GraphModule(torch.nn.Module(), rebuilt)


def _can_schedule(node: Node, inputs: tuple[fx.Node, ...]) -> bool:
    """The scheduler raises on an op without example values, and on a wait for an unknown op."""
    if node.target == WAIT:
        source: Any = inputs[0].args[0] if inputs[0].target is operator.getitem else inputs[0]
        return read_operator(source.target) is not None
    has_values = node.priced is not None or all(each.meta["val"] is not None for each in inputs)
    return has_values and not node.target.startswith("c10d.")


def _new_group(ranks: str | None) -> str:
    members = parse_group(ranks) if ranks else range(dist.get_world_size())
    # Only the size matters to the scheduler, and this process is rank 0.
    group: Any = dist.new_group(list(range(len(members))))
    return str(group.group_name)


def _meta_tensor(spec: Mapping[str, Any]) -> torch.Tensor:
    return torch.empty_strided(*geometry(spec), dtype=getattr(torch, spec["dtype"]), device="meta")


def _share_storage(view: fx.Node, base: Any) -> Any:
    """Or the scheduler would count every view as new memory."""
    if view.target is operator.getitem and isinstance(base, list) and isinstance(view.args[1], int):
        return base[view.args[1]]

    def alias(value: Any) -> Any:
        if isinstance(value, list):
            return [alias(item) for item in value]
        if (
            isinstance(value, torch.Tensor)
            and isinstance(base, torch.Tensor)
            and value.dtype == base.dtype
        ):
            return value.set_(base.untyped_storage(), 0, value.shape, value.stride())
        return value

    return alias(view.meta["val"])
