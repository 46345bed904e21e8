"""Fit each family of ops, and test the fit on shapes that it has not seen."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from treering.estimators.estimate import Estimate
from treering.estimators.op_model import Fit, call_from_cells
from treering.estimators.op_work import MEMORY_BOUND, POINTWISE, Work, measure_work, traffic
from treering.ops.calls import FREE_OPS, OpCall

_MOST_SHAPES = 200  # For one fit, so that a lookup stays quick.
_MOST_FOLDS = 60
_PULL = 0.1
_USUAL_SHARE = 0.3
_UNTESTED_REACH = float(np.log(2.5))


class Sample(NamedTuple):
    call: OpCall
    work: Work
    time_us: float


class Tested(NamedTuple):
    sample: Sample
    estimate: Estimate | None


def fit_ops(rows: Sequence[Mapping[str, Any]]) -> tuple[list[Fit], list[Tested]]:
    fits, tested = [], []
    for (family, _), samples in sorted(_by_variant(rows).items()):
        samples = _thinned(sorted(samples, key=lambda sample: sample.work), _MOST_SHAPES)
        # One size of a memory-bound op does not tell its latency from its bandwidth.
        if family == MEMORY_BOUND and len({sample.work for sample in samples}) < 3:
            continue
        folds = list(_leave_one_shape_out(samples))
        misses = [abs(np.log(f.predict(s.work).time_us / s.time_us)) for s, f in folds if f]
        # Each fold's interval comes from the other folds, or it would be judged on itself.
        others = (_reach(misses[:index] + misses[index + 1 :]) for index in range(len(misses)))
        tested += [
            Tested(s, replace(f, reach=next(others)).predict(s.work) if f else None)
            for s, f in folds
        ]
        fits.append(replace(_fit(samples), reach=_reach(misses)))
    return fits, tested


def _reach(misses: list[float]) -> float:
    if len(misses) < 5:
        return round(max([_UNTESTED_REACH, *misses]), 4)
    return round(max(0.1, float(np.quantile(misses, 0.9, method="higher"))), 4)


def _by_variant(rows: Sequence[Mapping[str, Any]]) -> dict[tuple[str, str], list[Sample]]:
    variants: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for row in rows:
        call = call_from_cells(row)
        if call.name in FREE_OPS or not row["time_us"] > 0:
            continue
        is_pointwise = call.name.rstrip("_") in POINTWISE
        for work in filter(None, [measure_work(call), traffic(call) if is_pointwise else None]):
            variants[work.family, work.variant].append(Sample(call, work, row["time_us"]))
    return variants


def _thinned(samples: list[Sample], most: int) -> list[Sample]:
    return samples[:: -(-len(samples) // most)]


def _leave_one_shape_out(samples: list[Sample]) -> Iterator[tuple[Sample, Fit | None]]:
    """The same shape with other strides or a bias is left out too."""
    for sample in _thinned(samples, _MOST_FOLDS):
        others = [other for other in samples if other.work.position[:4] != sample.work.position[:4]]
        yield sample, _fit(others) if others else None


def _fit(samples: list[Sample]) -> Fit:
    times = np.array([sample.time_us for sample in samples])
    terms = np.array([sample.work.terms for sample in samples])
    # Each rate is counted in units of the most that it can be: where its term alone fills a time.
    most = (terms / times[:, None]).max(axis=0)
    units = np.divide(1, most, out=np.zeros_like(most), where=most > 0)
    # A few shapes cannot tell the terms apart. Then no rate should be zero, and none the most.
    pull = _PULL * np.eye(len(units))
    predicted, weights = times, np.ones(len(times))
    for _ in range(4):  # Reweighted towards the least absolute error of the logarithms.
        row_weights = weights / np.sqrt(times * predicted)
        matrix = np.vstack([terms * units * row_weights[:, None], pull])
        rates = (
            nnls(matrix, np.concatenate([times * row_weights, pull.diagonal() * _USUAL_SHARE]))[0]
            * units
        )
        predicted = np.maximum(terms @ rates, 1e-9)
        weights = (np.abs(np.log(times / predicted)) + 0.1) ** -0.5
    return Fit(
        family=samples[0].work.family,
        variant=samples[0].work.variant,
        rates=[float(f"{rate:.6g}") for rate in rates],
        positions=np.round([sample.work.position for sample in samples], 3).tolist(),
        misses=np.log(times / predicted).round(4).tolist(),
        reach=_UNTESTED_REACH,
    )
