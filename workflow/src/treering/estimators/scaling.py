"""Make a curve for a group that was not measured, from the curves of other groups.

A measured curve is moved to another world size as the prior's formula would move (prior.py). The
two nearest world sizes are then mixed. Every assumption widens the interval, and those about the
network are also stated in the curve's note. All widths are in natural logarithms of the time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from treering.core.phrases import counted, listed
from treering.core.vocabulary import Collective, bus_factor
from treering.estimators.curve import GRID_LOG2_SIZES, WAITING_REMARK, Curve
from treering.estimators.prior import KNEE, Prior, formula_log_time
from treering.hardware.placement import may_span_nodes

# These three were tuned by hand on held-out scores of the public single-node curves
# (`unseen_world` in docs/benchmarks.md).
# The width of moving by one doubling of the ranks. It grows with the square root of the doublings.
_WIDTH_PER_DOUBLING = 0.17
# How much of the trend between two world sizes is continued beyond them.
_TREND_SHARE = 0.4
# How much of the disagreement between two world sizes counts as width.
_DISAGREEMENT_SHARE = 0.7

# These two are not tuned. They widen the interval, and do not move the estimate.
# A network may be 20 times slower than the links inside a node.
_UNMEASURED_NETWORK_WIDTH = math.log(20)
# Another number of ranks on each node may make it slower or faster by a factor of 1.5.
_OTHER_PLACEMENT_WIDTH = math.log(1.5)

_ALL_TO_ALL = (Collective.ALL_TO_ALL, Collective.ALL_TO_ALLV)


def scale_curve(
    known: Sequence[Curve], prior: Prior, world_size: int, nodes: int | None, ranks: Sequence[int]
) -> Curve:
    """Make the curve of a group from the `known` general curves of the same collective.

    The group's `ranks` matter only if its number of `nodes` is unknown.
    """
    # A curve whose nodes are unknown is taken to be from inside one node.
    inside = [curve for curve in known if curve.nodes in (1, None)]
    across = [curve for curve in known if curve.nodes not in (1, None)]
    if nodes is None:
        if across:
            return _mix_nearest(across, prior, world_size)
        return widen_if_may_span_nodes(_mix_nearest(inside, prior, world_size), inside, ranks)
    if nodes == 1:
        return _scale_to_one_node(inside, across, prior, world_size)
    if across:
        return _scale_across_nodes(inside, across, prior, world_size, nodes)
    return _scale_to_unmeasured_network(inside, prior, world_size, nodes)


def widen_if_may_span_nodes(curve: Curve, inside: Sequence[Curve], ranks: Sequence[int]) -> Curve:
    """Widen a single-node curve if `ranks` may not fit the nodes on which `inside` was measured."""
    if not may_span_nodes(ranks, [measured.world_size for measured in inside]):
        return curve
    caveat = "if these ranks span nodes, the network between them was not measured"
    return _widen(curve, caveat, above=_UNMEASURED_NETWORK_WIDTH)


def _scale_to_one_node(
    inside: Sequence[Curve], across: Sequence[Curve], prior: Prior, world_size: int
) -> Curve:
    if inside:
        surely_inside = [curve for curve in inside if curve.nodes == 1]
        return _mix_nearest(surely_inside or inside, prior, world_size)
    caveat = "only groups that span nodes were measured, so this is likely too high"
    return _widen(_mix_nearest(across, prior, world_size), caveat, below=_UNMEASURED_NETWORK_WIDTH)


def _scale_to_unmeasured_network(
    inside: Sequence[Curve], prior: Prior, world_size: int, nodes: int
) -> Curve:
    caveat = f"this group spans {nodes} nodes"
    if all(curve.nodes == 1 for curve in inside):
        caveat += " and no network was measured, so this is likely too low"
    else:
        caveat += ", but the measured groups may have been on one node"
    return _widen(_mix_nearest(inside, prior, world_size), caveat, above=_UNMEASURED_NETWORK_WIDTH)


def _scale_across_nodes(
    inside: Sequence[Curve], across: Sequence[Curve], prior: Prior, world_size: int, nodes: int
) -> Curve:
    same_ranks_per_node = [
        curve for curve in across if curve.world_size * nodes == world_size * (curve.nodes or 1)
    ]
    if same_ranks_per_node:
        return _mix_nearest(same_ranks_per_node, prior, world_size, nodes)
    curve = _mix_nearest(across, prior, world_size, nodes)
    if inside and world_size > nodes:
        # The group also uses the links inside a node, so it cannot be faster than they are.
        floor = _mix_nearest(inside, prior, world_size)
        curve = replace(curve, log_times=list(map(max, curve.log_times, floor.log_times)))
    caveat = "the measured nodes held another number of ranks, so one NIC per GPU is assumed"
    return _widen(curve, caveat, below=_OTHER_PLACEMENT_WIDTH, above=_OTHER_PLACEMENT_WIDTH)


def _widen(curve: Curve, caveat: str, *, below: float = 0, above: float = 0) -> Curve:
    return replace(
        curve,
        below=[width + below for width in curve.below],
        above=[width + above for width in curve.above],
        note=f"{curve.note}; {caveat}",
    )


def _mix_nearest(
    known: Sequence[Curve], prior: Prior, world_size: int, nodes: int | None = None
) -> Curve:
    """Move the one or two most useful curves to this world size, and mix them."""
    sources = _choose_sources(known, world_size)
    nearest = sources[0]
    curve = _move(nearest, prior, world_size, nodes)
    if len(sources) == 2:
        second = sources[1]
        second_share = _share_of_second(nearest, second, world_size)
        curve = _mix(curve, _move(second, prior, world_size, nodes), second_share)
    note = f"from {listed(map(_describe_group, sources))}"
    if nearest.includes_waiting:
        note += f" {WAITING_REMARK}"
    never_falling = list(accumulate(curve.log_times, max))
    return replace(curve, log_times=never_falling, note=note)


def _doublings_from(world_size: int, curve: Curve) -> float:
    """Count the doublings from `world_size` up to the curve's. Negative for a smaller curve."""
    return math.log2(curve.world_size / world_size)


def _choose_sources(known: Sequence[Curve], world_size: int) -> list[Curve]:
    """Choose the curve of the nearest world size, and one of another world size if there is one.

    The second lies on the other side of `world_size` if possible.
    """
    without_waiting = [curve for curve in known if not curve.includes_waiting]
    by_distance = sorted(
        without_waiting or known,
        key=lambda curve: (abs(_doublings_from(world_size, curve)), curve.nodes or 0),
    )
    nearest = by_distance[0]
    others = [curve for curve in by_distance if curve.world_size != nearest.world_size]
    if not others:
        return [nearest]
    opposite = [curve for curve in others if _lie_on_both_sides(nearest, curve, world_size)]
    return [nearest, (opposite or others)[0]]


def _lie_on_both_sides(first: Curve, second: Curve, world_size: int) -> bool:
    return (first.world_size - world_size) * (second.world_size - world_size) < 0


def _share_of_second(nearest: Curve, second: Curve, world_size: int) -> float:
    """Give the second curve's share of the mix. A negative share continues the trend."""
    to_nearest = _doublings_from(world_size, nearest)
    share = to_nearest / (to_nearest - _doublings_from(world_size, second))
    if _lie_on_both_sides(nearest, second, world_size):
        return share
    # The trend is followed no further than the two curves are apart.
    return max(share, -1) * _TREND_SHARE


def _mix(first: Curve, second: Curve, second_share: float) -> Curve:
    """Mix two curves that have the same knots. Their disagreement widens the interval."""
    log_times = []
    below = []
    above = []
    for knot, log_time in enumerate(first.log_times):
        gap = second.log_times[knot] - log_time
        log_times.append(log_time + second_share * gap)
        below.append(math.hypot(first.below[knot], _DISAGREEMENT_SHARE * gap))
        above.append(math.hypot(first.above[knot], _DISAGREEMENT_SHARE * gap))
    return replace(first, log_times=log_times, below=below, above=above)


def _describe_group(curve: Curve) -> str:
    if curve.nodes:
        return f"{curve.world_size} ranks on {counted(curve.nodes, 'node')}"
    return f"{curve.world_size} ranks"


def _move(source: Curve, prior: Prior, world_size: int, nodes: int | None) -> Curve:
    """Move a curve to another world size, by as much as its fitted formula moves at each size."""
    parameters = _shift_parameters(source, prior, world_size)
    nic_gain = _gain_from_nics(source, world_size, nodes)
    parameters[KNEE] += _gain_from_local_traffic(source, world_size, nodes) + nic_gain
    old_factor = bus_factor(source.collective, source.world_size)
    new_factor = bus_factor(source.collective, world_size)
    moving_width = _WIDTH_PER_DOUBLING * math.sqrt(abs(math.log2(world_size / source.world_size)))
    log_times = []
    below = []
    above = []
    for knot in GRID_LOG2_SIZES:
        log_time, source_below, source_above = source.at(knot)
        old_formula = formula_log_time(source.shape, 2**knot, old_factor)
        new_formula = formula_log_time(parameters, 2**knot, new_factor)
        log_times.append(log_time + new_formula - old_formula)
        # The NICs are only assumed, so the interval reaches back to the time without their gain.
        below.append(math.hypot(source_below, moving_width) + max(0, -nic_gain))
        above.append(math.hypot(source_above, moving_width) + max(0, nic_gain))
    return Curve(
        collective=source.collective,
        world_size=world_size,
        nodes=nodes,
        log2_sizes=GRID_LOG2_SIZES,
        log_times=log_times,
        below=below,
        above=above,
        measured_sizes=[],
        shape=parameters,
        includes_waiting=source.includes_waiting,
    )


def _shift_parameters(source: Curve, prior: Prior, world_size: int) -> list[float]:
    old_shifts = prior.shift(source.collective, source.world_size)
    new_shifts = prior.shift(source.collective, world_size)
    return [
        parameter + new_shift - old_shift
        for parameter, old_shift, new_shift in zip(
            source.shape, old_shifts, new_shifts, strict=True
        )
    ]


def _gain_from_nics(source: Curve, world_size: int, nodes: int | None) -> float:
    """Give the log gain in bus bandwidth from more ranks on each node, if each brings a NIC.

    A ring enters each node once, and NCCL runs a ring through each NIC. Sends and all-to-all use
    no rings.
    """
    uses_rings = source.collective not in (*_ALL_TO_ALL, Collective.SEND_RECV)
    if not uses_rings or nodes is None or source.nodes is None:
        return 0.0
    new_ranks_per_node = world_size / nodes
    old_ranks_per_node = source.world_size / source.nodes
    return math.log(new_ranks_per_node / old_ranks_per_node)


def _gain_from_local_traffic(source: Curve, world_size: int, nodes: int | None) -> float:
    """Give the log gain in an all-to-all's bus bandwidth from peers that share a node."""
    if source.collective not in _ALL_TO_ALL or nodes is None or source.nodes is None:
        return 0.0
    old_share = _share_of_remote_peers(source.world_size, source.nodes)
    return math.log(old_share / _share_of_remote_peers(world_size, nodes))


def _share_of_remote_peers(world_size: int, nodes: int) -> float:
    return (world_size - world_size / nodes) / (world_size - 1)
