"""The time of an op: as measured, else fitted from other shapes, else unknown."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from treering.core.phrases import counted
from treering.estimators.estimate import FITTED, FREE, MEASURED, Estimate
from treering.estimators.op_work import RESIZING, Work, measure_work, traffic
from treering.ops.calls import FREE_OPS, OpCall, Shape, Tensor

FREE_ESTIMATE = Estimate(0.0, 0.0, 0.0, "free: it launches nothing", FREE)
# The lists among their arguments change the amount of work, so those must match too.
_DEPENDS_ON_OPTIONS = re.compile(rf"conv|pool|index|{RESIZING}")
# And so must the integers and flags of these, such as `is_causal`.
_DEPENDS_ON_SCALARS = re.compile(r"^aten::.*(?:attention|conv)")
_NEIGHBOURHOOD = 1.0  # Distance between positions, in logarithms, over which efficiency carries.
_PULL_TO_ROOFLINE = 0.05
_QUICKEST_US = 1.0  # A fit to large shapes alone can lack the cost of starting at all.
_OTHER_STRIDES = 1.3  # Widens the interval of a time that was measured with other strides.
_OTHER_ARGUMENTS = 3.0

_ShapeKey = tuple[tuple[Shape, str], ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Fit:
    """A roofline, corrected by how the nearest measured shapes missed it."""

    family: str
    variant: str
    rates: list[float]  # Microseconds for each of a call's terms.
    positions: list[list[float]]
    misses: list[float]  # Logarithms of measured over roofline.
    reach: float  # Of the 90% interval, in logarithms.

    def roofline_us(self, work: Work) -> float:
        return sum(rate * term for rate, term in zip(self.rates, work.terms, strict=True))

    def predict(self, work: Work) -> Estimate:
        distances = [math.dist(work.position, known) for known in self.positions]
        weights = [1 / (0.1 + (distance / _NEIGHBOURHOOD) ** 2) ** 2 for distance in distances]
        miss = sum(weight * miss for weight, miss in zip(weights, self.misses, strict=True))
        time_us = self.roofline_us(work) * math.exp(miss / (sum(weights) + _PULL_TO_ROOFLINE))
        time_us = max(time_us, _QUICKEST_US)
        # Far from anything measured the roofline is in doubt, and more so on a shape or two.
        doubt = (0.15 + 0.4 / len(distances) ** 2) * max(0.0, min(distances) - 1)
        factor = math.exp(math.hypot(self.reach, doubt))
        source = f"fitted to {counted(len(self.misses), f'{self.family} shape')}"
        return Estimate(time_us, time_us / factor, time_us * factor, source, FITTED)


def call_to_cells(call: OpCall) -> dict[str, str | None]:
    strides = [tensor.strides for tensor in call.tensors]
    cells = {
        "shapes": [tensor.shape for tensor in call.tensors],
        "strides": None if None in strides else strides,
        "dtypes": [tensor.dtype for tensor in call.tensors],
        "options": call.options,
        "scalars": call.scalars,
    }
    texts = {
        k: None if v is None else json.dumps(v, separators=(",", ":")) for k, v in cells.items()
    }
    return {"name": call.name, **texts}


def call_from_cells(row: Mapping[str, Any]) -> OpCall:
    cells = (row[name] or "null" for name in ("shapes", "strides", "dtypes", "options", "scalars"))
    shapes, strides, dtypes, options, scalars = json.loads(f"[{','.join(cells)}]")
    tensors = tuple(
        Tensor(tuple(shape), None if strides is None else tuple(strides[index]), dtypes[index])
        for index, shape in enumerate(shapes)
    )
    lists = None if options is None else tuple(map(tuple, options))
    return OpCall(row["name"], tensors, lists, scalars=tuple(map(tuple, scalars)))


class OpModel:
    def __init__(self, rows: Iterable[Mapping[str, Any]], fits: Iterable[Fit]) -> None:
        self.fits = {(fit.family, fit.variant): fit for fit in fits}
        # Rows are decoded name by name when first asked for, so that loading is quick.
        self._rows: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        for row in rows:
            self._rows[row["name"].rstrip("_")].append(row)
        self._by_shape: dict[str, dict[_ShapeKey, list[tuple[OpCall, Mapping[str, Any]]]]] = {}
        self._answers: dict[OpCall, Estimate | None] = {}

    def knows(self, name: str) -> bool:
        return name.rstrip("_") in self._rows

    def predict(self, call: OpCall) -> Estimate | None:
        try:
            return self._answers[call]
        except KeyError:
            return self._answers.setdefault(call, self._look_up(call) or self._fitted(call))

    def _look_up(self, call: OpCall) -> Estimate | None:
        if call.name in FREE_OPS:
            return FREE_ESTIMATE
        found = self._measured(call.name.rstrip("_")).get(_shape_key(call), [])
        if not call.tensors or _DEPENDS_ON_OPTIONS.search(call.name):
            # A trace from before 2024 has no options, and is trusted where they rarely differ.
            trusted = bool(call.tensors) and "index" not in call.name
            found = [
                f
                for f in found
                if f[0].options == call.options or (trusted and f[0].options is None)
            ]
        if not call.tensors or _DEPENDS_ON_SCALARS.search(call.name):
            found = [f for f in found if _scalars_agree(f[0], call)]
        if not found:
            return None
        known, row = max(
            found,
            key=lambda f: (
                _arguments_agree(f[0], call),
                f[0].tensors == call.tensors,
                f[0].options == call.options,
                -len(set(f[0].scalars) ^ set(call.scalars)),
                f[0].name == call.name,
                f[1]["samples"],
            ),
        )
        if not _arguments_agree(known, call):
            source, factor = "measured with other arguments", _OTHER_ARGUMENTS
        elif known.tensors != call.tensors:
            source, factor = "measured, ignoring strides", _OTHER_STRIDES
        else:
            source, factor = MEASURED, 1.0
        low_us, high_us = row["low_us"] / factor, row["high_us"] * factor
        return Estimate(row["time_us"], low_us, high_us, source, MEASURED)

    def look_up_part(self, name: str, shapes: set[tuple[Shape, str]]) -> float | None:
        """The time of an op that ran on nothing but these shapes and dtypes, as part of another."""
        measured = self._measured(name.rstrip("_")).items()
        times = [
            row["time_us"]
            for key, found in measured
            if key and shapes.issuperset(key)
            for _, row in found
        ]
        return max(times, default=None)

    def _measured(self, name: str) -> dict[_ShapeKey, list[tuple[OpCall, Mapping[str, Any]]]]:
        if name not in self._by_shape:
            self._by_shape[name] = defaultdict(list)
            for row in self._rows.get(name, []):
                call = call_from_cells(row)
                self._by_shape[name][_shape_key(call)].append((call, row))
        return self._by_shape[name]

    def _fitted(self, call: OpCall) -> Estimate | None:
        for work in (measure_work(call), traffic(call)):
            if work and (fit := self.fits.get((work.family, work.variant))):
                return fit.predict(work)
        return None


def _scalars_agree(known: OpCall, call: OpCall) -> bool:
    """Only where both have a value: a graph may spell out what an eager call left as None."""
    values = dict(known.scalars)
    return all(values.get(position, value) == value for position, value in call.scalars)


def _arguments_agree(known: OpCall, call: OpCall) -> bool:
    return known.options in (None, call.options) and _scalars_agree(known, call)


def _shape_key(call: OpCall) -> _ShapeKey:
    return tuple((tensor.shape, tensor.dtype) for tensor in call.tensors)
