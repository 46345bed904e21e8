"""Price each node of a graph, and say whether measurements covered it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from treering.config.workloads import CoverageRules
from treering.estimators.estimate import FITTED, FREE, INTERPOLATED, MEASURED, Estimate
from treering.estimators.estimator import Estimator
from treering.estimators.op_model import FREE_ESTIMATE
from treering.graphs.format import Graph, Node, tensors_in
from treering.ops.calls import Shape
from treering.workloads.coverage import ACCEPTED_MISS, HIT, MISS, PARTIAL, ZERO_COST, longest_prefix

_FUSED_GROUPS = {
    "layer_norm": ["aten.native_layer_norm", "aten.var_mean.", "aten.rsqrt."],
    "softmax": ["aten._softmax", "aten._log_softmax", "aten.amax."],
}
_ACCEPTED_MISSES = {
    "aten._local_scalar_dense.": "it reads one number on the host",
    "aten._assert": "it checks a condition on the host",
    "profiler.": "it marks a range for the profiler",
    "aten.sym_": "it works on sizes, not on data",
}
_COMPOSITES = {
    "aten.addmm.": ["aten::mm", "aten::add"],
    "aten.baddbmm.": ["aten::bmm", "aten::add"],
    "aten.clone.": ["aten::copy_"],
}
_PARTS_REACH = 1.5  # The interval of a time that was put together from parts.


def with_defaults(rules: CoverageRules) -> CoverageRules:
    return rules.model_copy(
        update={
            "fused_groups": _FUSED_GROUPS | rules.fused_groups,
            "accepted_misses": _ACCEPTED_MISSES | rules.accepted_misses,
            "composites": _COMPOSITES | rules.composites,
        }
    )


@dataclass(frozen=True, slots=True)
class Priced:
    node: Node
    shapes: list[list[int]]
    analytical_us: float
    estimate: Estimate | None
    outcome: str
    miss_reason: str | None = None

    @property
    def time_us(self) -> float:
        """Where the estimator has no answer, PyTorch's figure stands in."""
        return self.estimate.time_us if self.estimate else self.analytical_us

    def record(self) -> dict[str, Any]:
        return {
            "func_name": self.node.target,
            "outcome": self.outcome,
            "shapes": self.shapes,
            "analytic_latency_s": self.analytical_us / 1e6,
            "miss_reason": self.miss_reason,
        }


def price_graph(
    graph: Graph, estimator: Estimator, rules: CoverageRules, analytical_us: Mapping[str, float]
) -> list[Priced]:
    values, rules = {node.name: node.value for node in graph.nodes}, with_defaults(rules)
    priced = []
    for node in graph.nodes:
        if node.op.startswith("call"):
            inputs = [tensor for name in node.inputs for tensor in tensors_in(values.get(name))]
            shapes = [[-1 if n is None else n for n in tensor["shape"]] for tensor in inputs]
            tensors = {(tuple(t["shape"]), t["dtype"]) for t in (*inputs, *tensors_in(node.value))}
            estimate, outcome, reason = _judge(node, tensors, estimator, rules)
            # PyTorch's roofline charges a wait for its bytes. That would pad M5 with free weight.
            figure = 0.0 if estimate is FREE_ESTIMATE else analytical_us.get(node.name, 0.0)
            priced.append(Priced(node, shapes, figure, estimate, outcome, reason))
    return priced


def _judge(
    node: Node, tensors: set[tuple[Shape, str]], estimator: Estimator, rules: CoverageRules
) -> tuple[Estimate | None, str, str | None]:
    estimate = estimator.price(node.priced) if node.priced else None
    if estimate and estimate.basis == FREE:
        return estimate, ZERO_COST, None
    if longest_prefix(node.target, rules.zero_cost) is not None:
        return Estimate(0.0, 0.0, 0.0, "free: declared so in the config", FREE), ZERO_COST, None
    if estimate and estimate.basis in (MEASURED, INTERPOLATED):
        return estimate, HIT, None
    if (prefix := longest_prefix(node.target, rules.accepted_misses)) is not None:
        return (
            Estimate(0.0, 0.0, 0.0, f"free: {rules.accepted_misses[prefix]}", FREE),
            ACCEPTED_MISS,
            None,
        )
    if (prefix := longest_prefix(node.target, rules.composites)) is not None:
        times = {
            part: estimator.ops.look_up_part(part, tensors) for part in rules.composites[prefix]
        }
        missing, total = (
            [p for p, time in times.items() if time is None],
            sum(filter(None, times.values())),
        )
        if not times:
            return estimate, MISS, "no_sub_kernels"
        if len(missing) < len(times):
            source = (
                f"measured in parts: {', '.join(part for part in times if part not in missing)}"
            )
            parts = Estimate(total, total / _PARTS_REACH, total * _PARTS_REACH, source, MEASURED)
            return (
                (estimate or parts, PARTIAL, f"partial:{','.join(missing)}")
                if missing
                else (parts, HIT, None)
            )
    if node.priced is None:
        return None, MISS, "invalid_args"
    if estimate and estimate.basis == FITTED:
        return estimate, MISS, FITTED
    is_known = estimate is not None or (
        node.call is not None and estimator.ops.knows(node.call.name)
    )
    return estimate, MISS, "shape_mismatch" if is_known else "unmapped"
