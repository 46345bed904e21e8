"""How well an estimator predicts its own points when they are left out, beside PyTorch's method."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from treering.core.sizes import format_size
from treering.core.tables import groups_of
from treering.estimators.collective_fit import Row, fit_rows, general_rows, sort_observations
from treering.estimators.collective_model import CollectiveModel
from treering.estimators.estimate import Estimate
from treering.estimators.op_fit import Tested
from treering.estimators.prior import shipped_prior
from treering.estimators.schemas import ACCURACY, NEXT_SIZES, VALIDATION

_MOST_FOLDS = 24  # For each curve.
_WORTH_MEASURING_PERCENT = 25.0
_USEFUL_SIZES = [1 << power for power in range(10, 31)]


def pge_time_us(known: list[tuple[int, float]], size_bytes: int) -> float:
    """The method of PyTorch's profile-guided estimator, for a size that it has not seen.

    It draws a line on log scales between the neighbours and goes in proportion beyond them. From
    twice the largest size on, it uses the best bandwidth of the five largest.
    """
    sizes, times = np.array(sorted(known), float).T
    if size_bytes > 2 * sizes[-1]:
        return float(size_bytes * (times[-5:] / sizes[-5:]).min())
    if not sizes[0] <= size_bytes <= sizes[-1]:
        end = 0 if size_bytes < sizes[0] else -1
        return float(times[end] * size_bytes / sizes[end])
    return float(np.exp(np.interp(np.log(size_bytes), np.log(sizes), np.log(times))))


def cross_validate(points: pd.DataFrame, tested_ops: Iterable[Tested]) -> pd.DataFrame:
    rows = list(_collective_folds(points))
    for sample, estimate in tested_ops:
        shapes = " ".join("×".join(map(str, tensor.shape)) for tensor in sample.call.tensors)
        rows.append(
            _row("op", sample.work.family, f"{sample.call.name} {shapes}", sample.time_us, estimate)
        )
    return VALIDATION.from_rows(rows)


def _row(kind: str, name: str, case: str, measured_us: float, estimate: Estimate | None) -> Row:
    row = {"kind": kind, "name": name, "case": case, "measured_us": measured_us}
    if estimate is None:
        return row
    return row | {
        "predicted_us": estimate.time_us,
        "low_us": estimate.low_us,
        "high_us": estimate.high_us,
    }


def _collective_folds(points: pd.DataFrame) -> Iterator[Row]:
    for place, all_rows in sort_observations(points).items():
        rows = general_rows(all_rows)
        sizes = sorted({row["size_bytes"] for row in rows})
        for size in sizes[:: -(-len(sizes) // _MOST_FOLDS)] if len(sizes) > 1 else []:
            others = [row for row in rows if row["size_bytes"] != size]
            measured_us = float(np.median([r["time_us"] for r in rows if r["size_bytes"] == size]))
            model = CollectiveModel([fit_rows(others, shipped_prior(), place)])
            estimate = model.predict_group(
                place.collective, place.world_size, size, place.nodes, None
            )
            case = f"{format_size(size)} on {place.world_size} ranks"
            pge_us = pge_time_us([(row["size_bytes"], row["time_us"]) for row in others], size)
            yield _row("collective", place.collective, case, measured_us, estimate) | {
                "pge_us": pge_us
            }


def summarize_accuracy(validation: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for key, own in groups_of(validation, ["kind", "name"]):
        row: dict[str, Any] = {**key, "points": len(own)}
        for prefix, column in (("", "predicted_us"), ("pge_", "pge_us")):
            errors = ((own[column] / own.measured_us - 1).abs() * 100).dropna()
            row[f"{prefix}answered"] = len(errors)
            if len(errors):
                row[f"{prefix}median_error_percent"] = errors.median()
                row[f"{prefix}p90_error_percent"] = errors.quantile(0.9)
        if row["answered"]:
            inside = own.measured_us.between(own.low_us, own.high_us).sum()
            row["in_interval_percent"] = 100 * inside / row["answered"]
        rows.append(row)
    return ACCURACY.from_rows(rows)


def next_sizes(model: CollectiveModel) -> pd.DataFrame:
    """For each curve, the least certain size below, among and above the measured ones."""
    rows: list[Row] = []
    for curve in model.curves:
        if curve.group or curve.stride:
            continue
        least, most = curve.measured_sizes[0], curve.measured_sizes[-1]
        widest: dict[int, Row] = {}
        for size in _USEFUL_SIZES:
            time, _, above = curve.at(np.log2(size))
            percent, region = float(np.expm1(above)) * 100, (size > least) + (size > most)
            known = widest.get(region, {"uncertainty_percent": _WORTH_MEASURING_PERCENT})
            if percent > known["uncertainty_percent"] and curve.basis(size) != "measured":
                widest[region] = {
                    "size_bytes": size,
                    "time_us": np.exp(time),
                    "uncertainty_percent": percent,
                }
        place = {
            "collective": curve.collective,
            "world_size": curve.world_size,
            "nodes": curve.nodes,
        }
        rows += [place | row for row in widest.values()]
    return NEXT_SIZES.from_rows(sorted(rows, key=lambda row: -row["uncertainty_percent"]))
