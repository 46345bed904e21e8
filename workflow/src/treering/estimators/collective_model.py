"""The time of any collective, from the ones that were measured."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from treering.core.groups import format_group, group_stride, parse_group
from treering.core.phrases import counted
from treering.estimators.curve import Curve
from treering.estimators.estimate import FREE, SCALED, Estimate
from treering.estimators.prior import Prior, shipped_prior
from treering.estimators.scaling import doubted_if_wide, scale_curve
from treering.ops.collectives import canonical_name

if TYPE_CHECKING:
    import pandas as pd

_Question = tuple[str, int, int | None, str | None]


class CollectiveModel:
    """Curves of time against size that are continuous, never fall, and have a latency floor."""

    def __init__(self, curves: Iterable[Curve], prior: Prior | None = None) -> None:
        self.curves = list(curves)
        self._prior = prior or shipped_prior()
        self._chosen: dict[_Question, Curve | None] = {}

    @classmethod
    def fit(cls, observations: "pd.DataFrame", *, prior: Prior | None = None) -> "CollectiveModel":
        """Fit to rows of collective, world_size, nodes, size_bytes (the larger buffer) and time_us.

        Repeats are welcome, and `nodes` may be null. Rows without a positive size and time are
        ignored. Raises ValueError if a column is missing or holds nonsense.
        """
        # Fitting needs numpy and scipy, which a training job that only predicts need not load.
        from treering.estimators.collective_fit import fit_curves

        return cls(fit_curves(observations, prior or shipped_prior()), prior)

    def predict(
        self,
        collective: str,
        *,
        world_size: int,
        size_bytes: int,
        nodes: int | None = None,
        ranks: Iterable[int] | None = None,
    ) -> Estimate | None:
        """None if this collective was never measured. Size 0 asks for the latency.

        With `ranks`, measurements of that very group come first, then those of its mesh axis.
        """
        group = None if ranks is None else format_group(ranks)
        try:
            nodes = None if nodes is None else int(nodes)
        except (TypeError, ValueError):  # A table's row spells null as NaN or NA.
            nodes = None
        return self.predict_group(collective, int(world_size), size_bytes, nodes, group)

    def predict_group(
        self,
        collective: str,
        world_size: int,
        size_bytes: int,
        nodes: int | None,
        group: str | None,
    ) -> Estimate | None:
        if not size_bytes >= 0 or world_size < 1 or not 1 <= (nodes or 1) <= world_size:
            raise ValueError(
                f"cannot have {size_bytes} bytes on {world_size} ranks and {nodes} nodes"
            )
        if world_size == 1:
            return Estimate(0.0, 0.0, 0.0, "free: a group of one rank", FREE)
        question = (collective, world_size, nodes, group)
        if question not in self._chosen:
            self._chosen[question] = self._choose(*question)
        curve = self._chosen[question]
        if curve is None:
            return None
        time, below, above = curve.at(math.log2(max(size_bytes, 1)))
        basis = curve.basis(size_bytes) if curve.measured_sizes else SCALED
        return Estimate(
            math.exp(time),
            math.exp(time - below),
            math.exp(time + above),
            f"{basis} {curve.note}",
            basis,
        )

    def _choose(
        self, name: str, world_size: int, nodes: int | None, group: str | None
    ) -> Curve | None:
        collective = canonical_name(name)
        own = [curve for curve in self.curves if curve.collective == collective]
        alike = [
            curve
            for curve in own
            if curve.world_size == world_size
            and (None in (nodes, curve.nodes) or nodes == curve.nodes)
        ]
        stride = group_stride(group) if group else None
        members = parse_group(group) if group else range(world_size)
        span = members[-1] - members[0] + 1
        general = [curve for curve in alike if curve.group is None and curve.stride is None]
        for candidates in (
            [curve for curve in alike if group and curve.group == group],
            [curve for curve in alike if stride and curve.stride == stride],
            general,
        ):
            if candidates:
                curve = min(candidates, key=lambda curve: curve.nodes or math.inf)
                if curve.nodes is None and (nodes or 1) > 1:
                    doubt = f"whether those spanned {counted(nodes or 1, 'node')} is unknown"
                    return replace(curve, note=f"{curve.note}; {doubt}")
                if nodes is None and curve.nodes == 1 and candidates is general:
                    return doubted_if_wide(curve, [c for c in own if c.nodes == 1], span)
                return curve
        others = [curve for curve in own if curve.group is None and curve.stride is None]
        if not others:
            return None
        nodes = nodes or _likely_nodes(others, members)
        return scale_curve(others, self._prior, world_size, nodes, span)


def _likely_nodes(known: list[Curve], members: Sequence[int]) -> int | None:
    """Where the question does not say, ranks fill nodes as they did in the measurements."""
    placed = [(curve.world_size, curve.nodes) for curve in known if curve.nodes]
    per_node = max((size // nodes for size, nodes in placed), default=0)
    if not per_node:
        return None
    filled = len({(rank - members[0]) // per_node for rank in members})
    return filled if filled == 1 or any(nodes > 1 for _, nodes in placed) else None
