"""A curve for a group that was not measured, from the curves of other groups."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from treering.core.phrases import counted, listed
from treering.core.vocabulary import bus_factor
from treering.estimators.curve import WAITING, Curve
from treering.estimators.prior import KNEE, Prior, log_time

_KNOTS = [step / 2 for step in range(81)]
_DOUBT_PER_DOUBLING = 0.17  # The interval's reach, in logarithms, for each doubling of the ranks.
_TREND_KEPT = 0.4  # Of a trend between two world sizes, when going beyond both.
_UNMEASURED_NETWORK = math.log(20)  # How much slower a network can be than the links in a node.
_OTHER_PLACEMENT = math.log(1.5)
_POINT_TO_POINT = ("all_to_all", "all_to_allv", "send_recv")


def scale_curve(
    known: Sequence[Curve], prior: Prior, world_size: int, nodes: int | None, span: int
) -> Curve:
    """`known` are the curves of one collective."""
    inside = [curve for curve in known if curve.nodes in (1, None)]
    across = [curve for curve in known if curve.nodes not in (1, None)]
    if nodes is None:
        curve = _from_nearest(across or inside, prior, world_size, None)
        return curve if across else doubted_if_wide(curve, known, span)
    if nodes == 1 and not inside:
        doubt = "only groups that span nodes were measured, so this is likely too high"
        return _widened(
            _from_nearest(across, prior, world_size, None), doubt, below=_UNMEASURED_NETWORK
        )
    if nodes == 1:
        local = [curve for curve in inside if curve.nodes == 1]
        return _from_nearest(local or inside, prior, world_size, None)
    if not across:
        was_local = all(curve.nodes == 1 for curve in inside)
        doubt = (
            f"this group spans {nodes} nodes and no network was measured, so this is likely too low"
            if was_local
            else f"this group spans {nodes} nodes, and the measured ones may not have"
        )
        return _widened(
            _from_nearest(inside, prior, world_size, None), doubt, above=_UNMEASURED_NETWORK
        )
    alike = [
        curve for curve in across if curve.world_size * nodes == world_size * (curve.nodes or 1)
    ]
    curve = _from_nearest(alike or across, prior, world_size, nodes)
    if alike:
        return curve
    if inside and world_size > nodes:
        floor = _from_nearest(inside, prior, world_size, None)  # No network beats the links inside.
        curve = replace(curve, log_times=list(map(max, curve.log_times, floor.log_times)))
    doubt = "nodes held another number of ranks, so a network card for each GPU is assumed"
    return _widened(curve, doubt, below=_OTHER_PLACEMENT, above=_OTHER_PLACEMENT)


def doubted_if_wide(curve: Curve, inside: Sequence[Curve], span: int) -> Curve:
    """The `span` ranks from a group's first to its last may not fit one node."""
    if span <= max(8, *(each.world_size for each in inside)):
        return curve
    doubt = "if these ranks span nodes, the network between them was not measured"
    return _widened(curve, doubt, above=_UNMEASURED_NETWORK)


def _widened(curve: Curve, doubt: str, *, below: float = 0, above: float = 0) -> Curve:
    return replace(
        curve,
        below=[reach + below for reach in curve.below],
        above=[reach + above for reach in curve.above],
        note=f"{curve.note}; {doubt}",
    )


def _from_nearest(
    known: Sequence[Curve], prior: Prior, world_size: int, nodes: int | None
) -> Curve:
    """Between two world sizes, mix both. Beyond them, follow a part of their trend."""

    def distance(curve: Curve) -> float:
        return math.log2(curve.world_size / world_size)

    known = [curve for curve in known if WAITING not in curve.note] or known
    nearest, *others = sorted(known, key=lambda curve: (abs(distance(curve)), curve.nodes or 0))
    others = [curve for curve in others if curve.world_size != nearest.world_size]
    opposite = [curve for curve in others if distance(curve) * distance(nearest) < 0]
    first, sources = _transfer(nearest, prior, world_size, nodes), [nearest]
    times, below, above = first.log_times, first.below, first.above
    if others:
        sources.append((opposite or others)[0])
        second = _transfer(sources[1], prior, world_size, nodes)
        share = distance(nearest) / (distance(nearest) - distance(sources[1]))
        share = share if opposite else max(share, -1) * _TREND_KEPT
        gaps = [b - a for a, b in zip(times, second.log_times, strict=True)]
        times = [time + share * gap for time, gap in zip(times, gaps, strict=True)]
        below, above = (
            [math.hypot(reach, 0.7 * gap) for reach, gap in zip(side, gaps, strict=True)]
            for side in (below, above)
        )
    places = listed(
        f"{curve.world_size} ranks" + (f" on {counted(curve.nodes, 'node')}" if curve.nodes else "")
        for curve in sources
    )
    note = f"from {places}" + f" {WAITING}" * (WAITING in nearest.note)
    return replace(
        first, log_times=list(accumulate(times, max)), below=below, above=above, note=note
    )


def _transfer(source: Curve, prior: Prior, world_size: int, nodes: int | None) -> Curve:
    """Move a curve as its fitted shape would move with the world size."""
    collective = source.collective
    before, after = (prior.shift(collective, size) for size in (source.world_size, world_size))
    shape = [own + new - old for own, old, new in zip(source.shape, before, after, strict=True)]
    sure_gain, likely_gain = _network_gain(source, world_size, nodes)
    shape[KNEE] += sure_gain + likely_gain
    doubt = _DOUBT_PER_DOUBLING * math.sqrt(abs(math.log2(world_size / source.world_size)))
    times, below, above = [], [], []
    for knot in _KNOTS:
        time, low, high = source.at(knot)
        old = log_time(source.shape, 2**knot, bus_factor(collective, source.world_size))
        times.append(time + log_time(shape, 2**knot, bus_factor(collective, world_size)) - old)
        below.append(math.hypot(low, doubt) + max(0, -likely_gain))
        above.append(math.hypot(high, doubt) + max(0, likely_gain))
    return Curve(
        collective=collective,
        world_size=world_size,
        nodes=nodes,
        log2_sizes=_KNOTS,
        log_times=times,
        below=below,
        above=above,
        measured_sizes=[],
        shape=shape,
    )


def _network_gain(source: Curve, world_size: int, nodes: int | None) -> tuple[float, float]:
    """The log gain in bus bandwidth: from traffic that stays inside, and more cards."""
    if nodes is None or source.nodes is None:
        return 0.0, 0.0
    if source.collective not in _POINT_TO_POINT:
        # A ring enters each node once, and NCCL runs one through each card.
        return 0.0, math.log(world_size / nodes / (source.world_size / source.nodes))
    if source.collective == "send_recv":
        return 0.0, 0.0
    old, new = (
        (size - size / count) / (size - 1)
        for size, count in ((source.world_size, source.nodes), (world_size, nodes))
    )
    return math.log(old / new), 0.0
