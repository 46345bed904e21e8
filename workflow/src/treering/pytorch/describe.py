"""What an FX node asks of an estimator."""

import operator
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx

from treering.core.groups import format_group
from treering.ops.calls import (
    FREE_OPS,
    NOTHING,
    CollectiveCall,
    OpCall,
    Scalar,
    Shape,
    Tensor,
    op_call,
)
from treering.ops.collectives import WAIT, collective_kind
from treering.pytorch import private

COLLECTIVE_NAMESPACES = (
    "_c10d_functional",
    "_c10d_functional_autograd",
    "c10d_functional",
    "_dtensor",
)
_SIZE_TYPES = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
# Inductor's name for an op that the profiler shows under another.
_EAGER_NAMES = {"prims::convert_element_type": "aten::_to_copy"}
# The profiler prints a dtype as its number in c10::ScalarType.
_DTYPE_NUMBERS = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
    torch.float8_e5m2fnuz: 25,
    torch.float8_e4m3fnuz: 26,
}


class _UnknownSize(Exception):
    """A size depends on data, and has no example value."""


class Argument(NamedTuple):
    name: str
    kind: str  # Its type in the schema, without Optional.
    default: Any
    keyword_only: bool


class Operator(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    collective: str | None
    may_be_view: bool


@cache
def read_operator(target: Any) -> Operator | None:
    schema = private.schema_of(target)
    if schema is None:
        return None
    arguments = []
    for each in schema.arguments:
        kind = str(each.type)
        kind = kind[len("Optional[") : -1] if kind.startswith("Optional[") else kind
        arguments.append(Argument(each.name, kind, each.default_value, each.kwarg_only))
    is_collective = schema.name.partition("::")[0] in COLLECTIVE_NAMESPACES
    collective = collective_kind(schema.name) if is_collective else None
    may_be_view = any(out.alias_info and not out.alias_info.is_write for out in schema.returns)
    return Operator(schema.name, tuple(arguments), collective, may_be_view)


def bound_arguments(node: fx.Node, op: Operator) -> Iterator[tuple[Argument, Any]]:
    args, kwargs = node.args, node.kwargs
    for index, argument in enumerate(op.arguments):
        yield (
            argument,
            args[index] if index < len(args) else kwargs.get(argument.name, argument.default),
        )


def value_of(argument: Any) -> Any:
    if not isinstance(argument, fx.Node):
        return argument
    return argument.meta["val"] if "val" in argument.meta else argument.meta.get("example_value")


def group_name(argument: Any) -> str:
    value = value_of(argument)
    value = getattr(value, "real_obj", value)
    return str(getattr(value, "group_name", value))


def describe_node(node: fx.Node) -> OpCall | CollectiveCall | None:
    """None for what cannot be priced: inputs, outputs, Python functions, data-dependent sizes."""
    if node.op != "call_function":
        return None
    op = read_operator(node.target)
    if op is None:
        is_free = node.target is operator.getitem or isinstance(value_of(node), _SIZE_TYPES)
        return NOTHING if is_free else None
    if op.collective == WAIT or op.name in FREE_OPS or (op.may_be_view and _is_view(node)):
        return NOTHING
    try:
        return _collective(node, op) if op.collective else _op(node, op)
    except _UnknownSize:
        return None


def _is_view(node: fx.Node) -> bool:
    """`reshape` and its like copy only if they must. Inductor spells every view `reshape`."""
    source, result = value_of(node.args[0]) if node.args else None, value_of(node)
    result = result[0] if isinstance(result, list | tuple) and result else result
    return (
        isinstance(source, torch.Tensor)
        and isinstance(result, torch.Tensor)
        and source.layout == result.layout == torch.strided
        and source.untyped_storage() is result.untyped_storage()
    )


def _hints(sizes: Any) -> Shape:
    if all(type(size) is int for size in sizes):
        return tuple(sizes)
    hints = tuple(private.size_hint(-1 if (v := value_of(size)) is None else v) for size in sizes)
    if None in hints:
        raise _UnknownSize
    return hints  # type: ignore[return-value]


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _tensor(value: torch.Tensor, *, in_list: bool = False) -> Tensor:
    strides = _hints(value.stride()) if value.layout == torch.strided else None
    return Tensor(_hints(value.shape), strides, "" if in_list else dtype_name(value.dtype))


def _bytes_in(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(_bytes_in(value_of(item)) for item in value)
    if not isinstance(value, torch.Tensor):
        return 0
    return Tensor(_hints(value.shape), None, dtype_name(value.dtype)).size_bytes


def _op(node: fx.Node, op: Operator) -> OpCall | None:
    tensors: list[Tensor] = []
    options: list[Shape] = []
    scalars: list[Scalar] = []
    for position, (argument, given) in enumerate(bound_arguments(node, op)):
        value = value_of(given)
        if isinstance(value, torch.Tensor):
            tensors.append(_tensor(value))
        elif value is None and isinstance(given, fx.Node) and argument.kind == "Tensor":
            return None  # The graph was traced without example values.
        elif isinstance(value, list | tuple):
            found = [item for item in map(value_of, value) if isinstance(item, torch.Tensor)]
            if argument.kind == "List[Tensor]":
                tensors += [_tensor(item, in_list=True) for item in found]
            elif argument.kind == "List[Optional[Tensor]]":  # Indices, which the profiler omits.
                options += [_hints(item.shape) for item in found]
            elif argument.kind == "List[int]":
                options.append(_hints(value))
        elif argument.kind != "Tensor" and (number := _whole_number(value)) is not None:
            scalars.append((position, number))
    name = _EAGER_NAMES.get(op.name, op.name)
    return op_call(name, tensors, options, _bytes_in(value_of(node)) or None, scalars)


def _whole_number(value: Any) -> int | None:
    if isinstance(value, torch.dtype):
        return _DTYPE_NUMBERS.get(value)
    return private.size_hint(value) if isinstance(value, int | torch.SymInt) else None


def _collective(node: fx.Node, op: Operator) -> CollectiveCall | None:
    given = {argument.name: value for argument, value in bound_arguments(node, op)}
    ranks = private.group_ranks(group_name(given.get("group_name")))
    world_size = len(ranks) if ranks else value_of(given.get("group_size"))
    source = next(iter(given.values()), None)
    sources = source if isinstance(source, list | tuple) else [source]
    has_values = all(isinstance(value_of(each), torch.Tensor) for each in sources)
    if not (has_values and isinstance(world_size, int) and op.collective):
        return None
    in_bytes = _bytes_in(sources)
    out_bytes = (
        in_bytes * world_size if op.collective == "all_gather" else _bytes_in(value_of(node))
    )
    if op.collective == "send_recv":
        return CollectiveCall(op.collective, in_bytes, 2, None)
    return CollectiveCall(
        op.collective, max(in_bytes, out_bytes), world_size, format_group(ranks) if ranks else None
    )
