"""How much work an op is, in FLOPs and bytes, by family."""

import math
import re
from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES
from treering.ops.calls import OpCall, Tensor

MATMUL = "matmul"
ATTENTION = "attention"
CONVOLUTION = "convolution"
MEMORY_BOUND = "memory-bound"

_TILE = 64
_MATMULS = ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation", "_scaled_mm", "_int_mm")
_ATTENTION = re.compile(r"_scaled_dot_product_\w*attention\w*")
# Neither bound by memory nor known here, or only wrappers of the ops above.
_OTHER = re.compile(
    r"linalg|_fft|sort|topk|unique|nonzero|rnn|lstm|gru|cdist|conv(?!ert)|attention|matmul|linear|"
    r"mm$|mv$|einsum|cholesky|solve|^_?(item|local_scalar_dense)$|^_foreach|^_fused"
)
# The size of their output is not in their inputs' shapes.
RESIZING = r"upsample|repeat|pad|slice_backward|select_backward|new_(?:zeros|ones|full)"
# They take nothing from their input but its shape or dtype.
_WRITES_ONLY = re.compile(r"new_\w+|\w+_like")
# The position of `is_causal`, by the name's part after _scaled_dot_product_.
_IS_CAUSAL = {
    "flash_attention": 4,
    "flash_attention_backward": 11,
    "flash_attention_for_cpu": 4,
    "flash_attention_for_cpu_backward": 7,
    "efficient_attention": 6,
    "efficient_attention_backward": 11,
    "cudnn_attention": 6,
    "cudnn_attention_backward": 14,
}
# They read only a part of their first input.
_GATHERS = ("embedding", "index", "index_select", "gather", "_unsafe_index", "nll_loss_forward")
# The elementwise ops on which the fit for all memory-bound ops is trained.
POINTWISE = frozenset(
    f"aten::{name}"
    for names in (
        "add sub mul div neg exp log sqrt rsqrt tanh sigmoid relu gelu silu pow clone where",
        "clamp_min addcmul addcdiv gelu_backward silu_backward threshold_backward",
    )
    for name in names.split()
)


class Work(NamedTuple):
    family: str
    variant: str  # Only calls of one variant are fitted together.
    flops: float
    size_bytes: float
    position: tuple[float, ...]  # Calls that lie close tend to be alike in efficiency.
    overheads: tuple[float, ...] = ()  # Further amounts that can cost time.

    @property
    def terms(self) -> tuple[float, ...]:
        """A time is a weighted sum of these."""
        return 1.0, self.flops, self.size_bytes, *self.overheads


def measure_work(call: OpCall) -> Work | None:
    namespace, _, name = call.name.partition("::")
    if namespace not in ("aten", "prims") or any(0 in tensor.shape for tensor in call.tensors):
        return None
    try:
        if name in _MATMULS:
            return _matmul(name, call.tensors)
        if _ATTENTION.fullmatch(name):
            return _attention(name, call)
        if name in ("convolution", "convolution_backward"):
            return _convolution(name, call)
    except (IndexError, ValueError, ZeroDivisionError):
        return None  # Not the arguments that this op usually has.
    if _OTHER.search(name) or re.search(RESIZING, name) or name in _GATHERS or not call.tensors:
        return None
    size_bytes = sum(tensor.size_bytes for tensor in call.tensors)
    variant = f"{call.name.rstrip('_')} {len(call.tensors)}"
    return Work(MEMORY_BOUND, variant, 0.0, size_bytes, (math.log(size_bytes),))


def traffic(call: OpCall) -> Work | None:
    """For the fit that serves any memory-bound op: all bytes read and written."""
    namespace, _, name = call.name.partition("::")
    if namespace not in ("aten", "prims") or _OTHER.search(name):
        return None
    inputs = [tensor.size_bytes for tensor in call.tensors]
    written = max(inputs, default=0) if call.output_bytes is None else call.output_bytes
    if name in _GATHERS and call.output_bytes is None:
        return None
    read = written if name in _GATHERS else 0 if _WRITES_ONLY.fullmatch(name) else sum(inputs)
    total = max(1, read + written)
    return Work(MEMORY_BOUND, "", 0.0, total, (math.log(total),))


def _precision(tensor: Tensor) -> str:
    """The two 16-bit floats run on the same units, and so do the 8-bit ones."""
    return re.sub(r"^b|_.*", "", tensor.dtype)


def _is_transposed(tensor: Tensor) -> float:
    return float(tensor.strides is not None and tensor.strides[-1] != 1)


def _matmul(name: str, tensors: tuple[Tensor, ...]) -> Work:
    has_bias = "add" in name and len(tensors) > 2
    left, right = tensors[1:3] if has_bias else tensors[:2]
    *batch, rows, depth = left.shape
    count, columns = math.prod(batch), right.shape[-1]
    size_bytes = (
        count * (rows * depth + depth * columns + rows * columns) * DTYPE_BYTES.get(left.dtype, 4)
    )
    position = (
        *map(math.log, (count, rows, depth, columns)),
        _is_transposed(left),
        _is_transposed(right),
    )
    flops = 2.0 * count * rows * depth * columns
    in_tiles = (
        2.0 * count * depth * math.prod(-(-length // _TILE) * _TILE for length in (rows, columns))
    )
    # Rows that do not start on a 16-byte boundary rule out the fastest kernels.
    misaligned = any(length * DTYPE_BYTES.get(left.dtype, 4) % 16 for length in (depth, columns))
    # With few tiles, the time is that of one walk along the depth.
    overheads = (in_tiles - flops, flops * misaligned, depth)
    return Work(
        MATMUL, _precision(left), flops, size_bytes, (*position, float(misaligned)), overheads
    )


def _attention(name: str, call: OpCall) -> Work:
    query, key, value = call.tensors[1:4] if "backward" in name else call.tensors[:3]
    *batch, length, depth = query.shape
    heads, keys = math.prod(batch), key.shape[-2]
    causal = dict(call.scalars).get(_IS_CAUSAL.get(name.removeprefix("_scaled_dot_product_"), -1))
    masked = min(length, keys) ** 2 / 2 if causal else 0
    flops = 2.0 * heads * (length * keys - masked) * (depth + value.shape[-1])
    size_bytes = 2 * query.size_bytes + key.size_bytes + value.size_bytes
    position = (*map(math.log, (heads, length, keys, depth)), float(causal or 0))
    variant = f"{name} {_precision(query)}" + " with any mask" * (causal is None)
    return Work(ATTENTION, variant, flops, size_bytes, position)


def _convolution(name: str, call: OpCall) -> Work | None:
    is_backward = name == "convolution_backward"
    image, weight = call.tensors[1:3] if is_backward else call.tensors[:2]
    if dict(call.scalars).get(7 if is_backward else 6):  # Transposed: the filter walks the input.
        pixels = math.prod(image.shape[2:])
    elif is_backward:
        pixels = math.prod(call.tensors[0].shape[2:])
    elif call.options:
        steps, pads, gaps = (option * len(image.shape) for option in call.options[:3])
        sides = zip(image.shape[2:], weight.shape[2:], steps, pads, gaps, strict=False)
        pixels = math.prod(
            (n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in sides
        )
    else:
        return None  # Without its strides, the size of the output is unknown.
    batch, filters, window = image.shape[0], weight.shape[0], math.prod(weight.shape[2:])
    flops = 2.0 * batch * pixels * math.prod(weight.shape)
    written = batch * pixels * filters * DTYPE_BYTES.get(image.dtype, 4)
    position = tuple(map(math.log, (batch * pixels, weight.shape[1], filters, window)))
    size_bytes = image.size_bytes + weight.size_bytes + written
    return Work(CONVOLUTION, f"{name} {_precision(image)}", flops, size_bytes, position)
