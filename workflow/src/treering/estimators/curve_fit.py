"""Fit a curve to a few points, or to thousands.

Many candidate curves are drawn from the prior. A Gaussian process bends each through the points,
and the less bending one needs, the more it weighs. Candidates unlike any known system are always
among them, and they take over when the points call for it.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from treering.core.phrases import counted
from treering.core.vocabulary import bus_factor
from treering.estimators.curve import Curve
from treering.estimators.prior import KNEE, LATENCY, Prior

Floats = NDArray[np.float64]

STALLED = "left out as stalled"

_GRID = np.arange(0.0, 40.1, 0.5)  # Sizes from 1 B to 1 TiB, as powers of two.
_BINS_PER_DOUBLING = 4
_STALL_FACTOR = 3.0
_FREEDOM = 9.0  # Of the Student law that lets the amount of bending adapt to the data.
_NINETY_PERCENT = 1.7  # Standard deviations.
_NEAR_SPREAD = np.array([0.1, 0.12, 0.3, 0.15, 0.3, 0.15])
_WIDE_SPREAD = np.array([0.5, 2.0, 1.0, 1.5, 1.0, 1.5])
_WIDE_SHARE = 0.15
_FAR_SHIFT = np.array([1.5, -2.0, -0.7, 0.0, -1.5, -1.0])  # Slower to start, and with fewer steps.


class Points(NamedTuple):
    sizes: NDArray[np.int64]
    times_us: Floats
    errors: Floats  # Standard errors of the logarithms, where repeats tell.


@dataclass(frozen=True, slots=True)
class _Process:
    """How the logarithm of a real curve strays from a candidate, in standard deviations."""

    weight: float
    offset: float
    rough: float
    smooth: float
    noise: float

    def covariance(self, a: Floats, b: Floats) -> Floats:
        distance = np.abs(a[:, None] - b[None])
        # Curves are least regular around 4 MiB, where NCCL changes protocol.
        rough_a, rough_b = (self.rough * (1 + np.exp(-((x - 22) ** 2) / 18)) for x in (a, b))
        scaled = distance * np.sqrt(3) / 4
        rough = np.outer(rough_a, rough_b) * np.exp(-distance / 2)
        return np.asarray(self.offset**2 + rough + self.smooth**2 * (1 + scaled) * np.exp(-scaled))


_KNOWN = _Process(weight=0.96, offset=0.2, rough=0.06, smooth=0.03, noise=0.008)
_FAR = (
    _Process(weight=0.03, offset=1.5, rough=0.08, smooth=0.1, noise=0.015),
    _Process(weight=0.01, offset=1.5, rough=0.08, smooth=0.1, noise=0.2),
)
_PINNED = (
    _Process(weight=0.9, offset=0.5, rough=0.1, smooth=0.1, noise=0.02),
    _Process(weight=0.1, offset=1.0, rough=0.1, smooth=0.7, noise=0.02),
)


class _Candidates(NamedTuple):
    shapes: Floats
    log_weights: Floats
    process: _Process


def log_times(shapes: Floats, log2_sizes: Floats, factor: float) -> Floats:
    """`prior.log_time` for many shapes (rows) at many sizes (columns)."""
    latency, knee, step1, at1, step2, at2 = np.exp(shapes).T[:, :, None]
    size = 2.0**log2_sizes
    steps = step1 * size / (size + at1) + step2 / (1 + (at2 / size) ** 2)
    return np.asarray(np.log(latency * (1 + steps + factor * size / knee)))


@cache
def _normal_draws(count: int) -> Floats:
    """Evenly spread and always the same: multiples of the square roots of primes, modulo 1."""
    uniform = (np.arange(1, count + 1)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13]) + 0.5) % 1
    return np.asarray(ndtri(uniform))


def _scatter(centre: Floats, spread: Floats, count: int) -> Floats:
    steps = _normal_draws(count) * spread
    steps[:, KNEE] += steps[:, LATENCY]  # So that the knee's own spread is that of the bandwidth.
    return np.asarray(centre + steps)


@lru_cache(maxsize=64)
def _candidates(
    prior: Prior, collective: str, world_size: int, on_one_node: bool
) -> list[_Candidates]:
    family = prior.family(collective)
    centres = np.array(prior.shapes[family]) + prior.shift(collective, world_size)
    # The known systems are single nodes, so they say less about anything else.
    is_familiar = on_one_node and world_size <= 8 and family == collective
    wide_share = _WIDE_SHARE if is_familiar else 0.7
    near = [_scatter(centre, _NEAR_SPREAD, 128) for centre in centres]
    wide = _scatter(centres.mean(axis=0), _WIDE_SPREAD, 512)
    weights = [np.full(128, weight * (1 - wide_share) / 128) for weight in prior.weights[family]]
    weights.append(np.full(512, wide_share / 512))
    far = _scatter(centres.mean(axis=0) + _FAR_SHIFT, _WIDE_SPREAD * [0, 1, 1, 1, 1, 1], 384)
    far_weights = np.full(len(far), -np.log(len(far)) + (0 if is_familiar else 2.5))
    return [
        _Candidates(np.concatenate([*near, wide]), np.log(np.concatenate(weights)), _KNOWN),
        *(_Candidates(far, far_weights, process) for process in _FAR),
    ]


def _bins(log2_sizes: Floats) -> Floats:
    return np.asarray(np.rint(log2_sizes * _BINS_PER_DOUBLING))


def _stalls(log_times: Floats) -> NDArray[np.bool_]:
    """Sizes that took far longer than two larger ones. They would lift the curve after them."""
    beaten = log_times[:, None] - log_times[None] > np.log(_STALL_FACTOR)
    return np.asarray(np.triu(beaten).sum(axis=1) >= 2)


def _binned(points: Points) -> tuple[Floats, Floats, Floats]:
    """Repeats and near-equal sizes become their median, with an error from their scatter."""
    x, y = np.log2(points.sizes.astype(float)), np.log(points.times_us)
    bins = _bins(x)
    rows = []
    for own in (bins == each for each in np.unique(bins)):
        count, middle = own.sum(), np.median(y[own])
        scatter = 1.25 * 1.48 * np.median(np.abs(y[own] - middle))
        rows.append(
            (np.median(x[own]), middle, max(scatter, points.errors[own].mean()) / count**0.5)
        )
    sizes, times, errors = np.array(rows).T
    return sizes, times, errors


class _Bent(NamedTuple):
    log_weights: Floats
    corrections: Floats  # For each candidate, times `reach` gives its bend at the knots.
    reach: Floats
    variance: Floats  # At the knots.
    stretch: Floats  # For each candidate, a factor on that variance.


def _bend(process: _Process, misfit: Floats, x: Floats, errors: Floats, knots: Floats) -> _Bent:
    covariance = process.covariance(x, x) + np.diag(process.noise**2 + errors**2)
    inverse, reach = np.linalg.inv(covariance), process.covariance(x, knots)
    corrections = misfit @ inverse
    effort = (corrections * misfit).sum(axis=1)
    evidence = (
        -(_FREEDOM + len(x)) / 2 * np.log(_FREEDOM + effort) - np.linalg.slogdet(covariance)[1] / 2
    )
    explained = (reach * (inverse @ reach)).sum(axis=0)
    variance = np.diag(process.covariance(knots, knots)) - explained + process.noise**2
    stretch = (_FREEDOM + effort) / (_FREEDOM + len(x) - 2)
    return _Bent(evidence + np.log(process.weight), corrections, reach, variance, stretch)


def fit_curve(
    points: Points,
    prior: Prior,
    *,
    collective: str,
    world_size: int,
    nodes: int | None,
    base: Curve | None = None,
) -> Curve:
    """With a `base`, that curve is the only candidate: a sweep lends its shape to a trace."""
    all_x, all_y, errors = _binned(points)
    knots = np.union1d(_GRID[np.abs(_GRID[:, None] - all_x).min(axis=1) > 0.05], all_x)
    stalled = _stalls(all_y)
    x, y, errors = all_x[~stalled], all_y[~stalled], errors[~stalled]
    if base:
        known = np.array([base.at(knot) for knot in knots])
        misfit = (y - np.interp(x, knots, known[:, 0]))[None]
        bents = [_bend(process, misfit, x, errors, knots) for process in _PINNED]
        bent = max(bents, key=lambda each: each.log_weights[0])
        centre = known[:, 0] + (bent.corrections @ bent.reach)[0]
        distance = np.abs(knots[:, None] - x).min(axis=1)
        inherited = np.minimum(distance, 1) * known[:, 2] / _NINETY_PERCENT
        variance, shape = bent.variance * bent.stretch[0] + inherited**2, base.shape
    else:
        sets = _candidates(prior, collective, world_size, nodes in (None, 1))
        centre, variance, shape = _blend(
            sets, bus_factor(collective, world_size), x, y, errors, knots
        )
    rising = isotonic_regression(centre, weights=1 / (variance + 1e-6)).x
    # Where the data fall with size, the interval still has to hold them.
    reach = _NINETY_PERCENT * np.sqrt(np.maximum(variance, 0) + (rising - centre) ** 2)
    excess = np.where(stalled, all_y - np.interp(all_x, knots, rising), 0)
    above = reach + np.interp(knots, all_x, np.maximum(excess, 0))
    sizes = points.sizes[np.isin(_bins(np.log2(points.sizes.astype(float))), _bins(x))]
    return Curve(
        collective=collective,
        world_size=world_size,
        nodes=nodes,
        log2_sizes=knots.round(6).tolist(),
        log_times=rising.round(6).tolist(),
        below=reach.round(4).tolist(),
        above=above.round(4).tolist(),
        measured_sizes=np.unique(sizes).tolist(),
        shape=np.round(shape, 4).tolist(),
        note=f"({counted(int(stalled.sum()), 'size')} {STALLED})" if stalled.any() else "",
    )


def _blend(
    sets: list[_Candidates], factor: float, x: Floats, y: Floats, errors: Floats, knots: Floats
) -> tuple[Floats, Floats, list[float]]:
    bents = [_bend(s.process, y - log_times(s.shapes, x, factor), x, errors, knots) for s in sets]
    scores = [own.log_weights + bent.log_weights for own, bent in zip(sets, bents, strict=True)]
    best = max(score.max() for score in scores)
    parts = []
    for own, bent, score in zip(sets, bents, scores, strict=True):
        kept = score > best - 9
        curves = log_times(own.shapes[kept], knots, factor) + bent.corrections[kept] @ bent.reach
        variances = np.outer(bent.stretch[kept], bent.variance)
        parts.append((np.exp(score[kept] - best), curves, variances, own.shapes[kept]))
    weights, curves, variances, shapes = map(np.concatenate, zip(*parts, strict=True))
    weights /= weights.sum()
    # A soft median: between two kinds of system, the mean would be a curve that neither has.
    centre = weights @ curves
    for _ in range(4):
        pull = weights[:, None] / np.hypot(curves - centre, 0.05)
        centre = (pull * curves).sum(axis=0) / pull.sum(axis=0)
    return centre, weights @ (variances + (curves - centre) ** 2), (weights @ shapes).tolist()
