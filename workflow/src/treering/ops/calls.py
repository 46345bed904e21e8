"""Calls of ops and collectives, described without torch.

Graph files store `Tensor`, `OpCall` and `CollectiveCall` as plain lists, so the order of their
fields is a stored format. Add a field only at the end, and give it a default.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES

Shape = tuple[int, ...]
Scalar = tuple[int, int]  # The position of an argument in the op's schema, and its value.


class Tensor(NamedTuple):
    shape: Shape
    strides: Shape | None  # None if they were not recorded.
    dtype: str  # Empty within a list of tensors, for which the profiler records none.

    @property
    def stored_elements(self) -> int:
        """The number of elements in memory. A dimension with stride 0 is stored once."""
        if not self.strides:
            return math.prod(self.shape)
        dimensions = zip(self.shape, self.strides, strict=False)
        return math.prod(length for length, stride in dimensions if stride != 0)

    @property
    def element_bytes(self) -> int:
        """The size of one element. An unknown dtype is taken to be float32."""
        return DTYPE_BYTES.get(self.dtype, DTYPE_BYTES["float32"])

    @property
    def size_bytes(self) -> int:
        """The size in memory. An unknown dtype is taken to be float32."""
        return self.stored_elements * self.element_bytes


class OpCall(NamedTuple):
    """One call of an op. Make it with `op_call`, so that graphs and traces give equal calls."""

    name: str
    """As the profiler spells it, such as aten::mm."""
    tensors: tuple[Tensor, ...]
    """The input tensors in order. A list of tensors adds each of its members."""
    options: tuple[Shape, ...] | None
    """The lists of integers, such as a convolution's strides. None if they were not recorded."""
    output_bytes: int | None = None
    """The size of all outputs together. A graph knows it, and a trace does not."""
    scalars: tuple[Scalar, ...] = ()
    """The integers, flags and dtypes. Floats are left out, since a learning rate never repeats."""
    list_dtypes: tuple[str, ...] = ()
    """The dtypes that `tensors` leaves empty, for ops on whole lists. Only a graph knows them."""

    def with_list_dtypes(self) -> "OpCall":
        """The call with those dtypes filled in. It no longer matches the same call in a trace."""
        if not self.list_dtypes:
            return self
        dtypes = iter(self.list_dtypes)
        tensors = (tensor._replace(dtype=tensor.dtype or next(dtypes)) for tensor in self.tensors)
        return self._replace(tensors=tuple(tensors), list_dtypes=())

    def scalar_at(self, position: int | None) -> int | None:
        """The integer, flag or dtype at this position of the op's schema, if it was recorded."""
        return None if position is None else dict(self.scalars).get(position)


class CollectiveCall(NamedTuple):
    """One call of a collective, or one send or receive."""

    collective: str
    size_bytes: int
    """The larger of the input and the output buffer."""
    world_size: int
    group: str | None
    """The ranks that take part, as `format_group` writes them. None if they are unknown.

    For a send or a receive these are its two ranks, and not the whole process group. They tell
    whether the transfer crosses nodes.
    """


# Stands for any node that launches no kernel: getitem, a wait, arithmetic on sizes.
NOTHING = OpCall("nothing", (), ())

# Inductor passes these ops their output as one more tensor, which must not count as an input.
_INPUT_COUNTS = {"aten::mm": 2, "aten::bmm": 2, "aten::addmm": 3, "aten::baddbmm": 3}


def op_call(
    name: str,
    tensors: list[Tensor],
    options: list[Shape] | None,
    output_bytes: int | None = None,
    scalars: Iterable[Scalar] = (),
) -> OpCall:
    """Describe a call, leaving out whatever differs between a graph and a trace of it."""
    # The profiler shows the 2 of `x * 2` as a tensor without dimensions. A graph shows a number.
    inputs = [tensor for tensor in tensors if tensor.shape]
    if not inputs:
        inputs = tensors[:1]
    if name in _INPUT_COUNTS:
        inputs = inputs[: _INPUT_COUNTS[name]]
    return OpCall(
        name=name,
        tensors=tuple(map(_normalise_strides, inputs)),
        options=None if options is None else tuple(option for option in options if option),
        output_bytes=output_bytes,
        scalars=tuple(scalars),
    )


def _normalise_strides(tensor: Tensor) -> Tensor:
    """Set the stride of each dimension of length 1 to 1, since its value is arbitrary."""
    if tensor.strides is None or 1 not in tensor.shape:
        return tensor
    dimensions = zip(tensor.shape, tensor.strides, strict=False)
    strides = tuple(1 if length == 1 else stride for length, stride in dimensions)
    return Tensor(tensor.shape, strides, tensor.dtype)


def aten(names: str) -> list[str]:
    """The full names of ATen ops, given their short names with white space between them."""
    return [f"aten::{name}" for name in names.split()]


def prims(names: str) -> list[str]:
    """The same as `aten` for PyTorch's primitive ops, into which Inductor decomposes others."""
    return [f"prims::{name}" for name in names.split()]


def base_name(name: str) -> str:
    """The name that an op shares with its in-place form: aten::add for aten::add_."""
    return name.rstrip("_")


# Ops that launch no kernel. They return a view, uninitialised memory or a size.
FREE_OPS = frozenset(
    [
        NOTHING.name,
        *aten("""
            alias as_strided detach diagonal expand narrow permute select slice split
            split_with_sizes squeeze t transpose unbind unfold unsqueeze view view_as_complex
            view_as_real _reshape_alias _unsafe_view unsafe_split unsafe_split_with_sizes lift_fresh
            as_strided_ detach_ squeeze_ t_ transpose_ unsqueeze_ set_
            empty empty_like empty_permuted empty_strided new_empty new_empty_strided
            sym_size sym_stride sym_numel sym_storage_offset _assert_tensor_metadata
        """),
    ]
)
