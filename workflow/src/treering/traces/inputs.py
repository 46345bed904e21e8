"""An op's inputs, in one form for every era of the profiler."""

import json
import math
from functools import cache
from typing import Any, NamedTuple

from treering.core.vocabulary import DTYPE_BYTES, dtypes
from treering.traces.scan import RawInputs

SCALAR = "scalar"
SCALAR_LIST = "scalar_list"
TENSOR_LIST = "tensor_list"
OTHER = ""  # None, strings and objects.
UNKNOWN_DTYPE = "unknown"

# Case matters: in 2021, `Int` is a scalar and `int` a tensor.
_NOT_TENSORS = {
    **dict.fromkeys(("Scalar", "Int", "Double", "Bool"), SCALAR),
    **dict.fromkeys(("ScalarList", "GenericList"), SCALAR_LIST),
    **dict.fromkeys(("", "None", "String", "Device", "Object", "Generator", "Tuple"), OTHER),
    "TensorList": TENSOR_LIST,
}


class Inputs(NamedTuple):
    """Parallel lists with an entry per argument. Each is None if the trace does not have it."""

    shapes: list[Any] | None
    dtypes: list[str] | None
    strides: list[Any] | None
    scalars: list[Any] | None

    def tensors(self) -> list[tuple[int | None, str | None]]:
        """Elements and dtype of each tensor argument. A list counts as one, without a dtype."""
        found: list[tuple[int | None, str | None]] = []
        for shape, dtype in zip(self.shapes or [], self.dtypes or [], strict=False):
            if dtype == TENSOR_LIST:
                found.append((_elements(shape) if shape else None, None))
            elif dtype in DTYPE_BYTES:
                found.append((_elements(shape), dtype))
        return found


def _elements(shape: Any) -> int | None:
    if not isinstance(shape, list):
        return None
    if all(isinstance(length, int) for length in shape):
        return int(math.prod(shape))
    parts = [_elements(part) for part in shape]
    return None if None in parts else sum(part or 0 for part in parts)


def decode_inputs(raw: RawInputs) -> Inputs:
    shapes, types, strides, scalars = map(_decode_list, raw)
    if shapes is None:
        return Inputs(None, None, None, None)
    if types is not None and len(types) == len(shapes):
        kinds = [_kind(str(name)) for name in types]
    else:
        kinds = [UNKNOWN_DTYPE if shape else OTHER for shape in shapes]
    return Inputs(shapes, kinds, strides, scalars)


def _decode_list(raw: bytes) -> list[Any] | None:
    try:
        value = json.loads(raw.decode(errors="replace")) if raw else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list) else None


@cache
def _kind(name: str) -> str:
    if name in _NOT_TENSORS:
        return _NOT_TENSORS[name]
    return dtypes.get(name.removeprefix("c10::")) or name


def as_text(values: list[Any] | None) -> str | None:
    return None if values is None else json.dumps(values, separators=(",", ":"))
