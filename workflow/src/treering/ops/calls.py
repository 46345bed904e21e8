"""What there is to price, described without torch: an op on tensors, or a collective."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES

Shape = tuple[int, ...]
Scalar = tuple[int, int]  # The position of an argument, and its value.


class Tensor(NamedTuple):
    shape: Shape
    strides: Shape | None
    dtype: str  # Empty within a list of tensors, for which the profiler records none.

    @property
    def size_bytes(self) -> int:
        """What is really read: a dimension with stride 0 is stored once."""
        strides = self.strides or (1,) * len(self.shape)
        elements = math.prod(n for n, stride in zip(self.shape, strides, strict=False) if stride)
        return elements * DTYPE_BYTES.get(self.dtype, 4)


class OpCall(NamedTuple):
    name: str  # As the profiler spells it, such as aten::mm.
    tensors: tuple[Tensor, ...]
    # Its lists of integers, such as a convolution's strides. None if they were not recorded.
    options: tuple[Shape, ...] | None
    output_bytes: int | None = None
    # Its integers, flags and dtypes. Floats such as a learning rate never repeat, and are left out.
    scalars: tuple[Scalar, ...] = ()


class CollectiveCall(NamedTuple):
    collective: str
    size_bytes: int  # The larger buffer.
    world_size: int
    group: str | None


# Stands for whatever else launches nothing: getitem, a wait, arithmetic on sizes.
NOTHING = OpCall("nothing", (), ())

# Inductor calls these with their output as one more argument.
_MOST_INPUTS = {"aten::mm": 2, "aten::bmm": 2, "aten::addmm": 3, "aten::baddbmm": 3}


def op_call(
    name: str,
    tensors: list[Tensor],
    options: list[Shape] | None,
    output_bytes: int | None = None,
    scalars: Iterable[Scalar] = (),
) -> OpCall:
    """Drop what differs between a graph and a trace of one and the same call."""
    # The profiler shows the 2 of `x * 2` as a 0-dim tensor, and a graph shows a number.
    kept = [tensor for tensor in tensors if tensor.shape] or tensors[:1]
    return OpCall(
        name,
        tuple(map(_without_idle_strides, kept[: _MOST_INPUTS.get(name)])),
        None if options is None else tuple(option for option in options if option),
        output_bytes,
        tuple(scalars),
    )


def _without_idle_strides(tensor: Tensor) -> Tensor:
    """The stride of a dimension of length 1 is arbitrary."""
    if tensor.strides is None or 1 not in tensor.shape:
        return tensor
    pairs = zip(tensor.shape, tensor.strides, strict=False)
    return Tensor(tensor.shape, tuple(1 if n == 1 else stride for n, stride in pairs), tensor.dtype)


# ATen ops that return a view or uninitialised memory, and so launch nothing.
FREE_OPS = frozenset(
    f"aten::{name}"
    for names in (
        "alias as_strided detach diagonal expand narrow permute select slice split",
        "split_with_sizes squeeze t transpose unbind unfold unsqueeze view view_as_complex",
        "view_as_real _reshape_alias _unsafe_view unsafe_split unsafe_split_with_sizes lift_fresh",
        "as_strided_ detach_ squeeze_ t_ transpose_ unsqueeze_ set_",
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
        "sym_size sym_stride sym_numel sym_storage_offset _assert_tensor_metadata",
    )
    for name in names.split()
) | {NOTHING.name}
