"""One training step of one rank, with a time for each node."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from treering.config.workloads import CoverageRules
from treering.estimators.estimate import Basis
from treering.estimators.estimator import Estimator
from treering.graphs.format import Graph
from treering.workloads.coverage import Outcome, coverage_report, end_to_end_ratio, share
from treering.workloads.orders import Obstacle, Order, SchedulerResult
from treering.workloads.pricing import MissReason, PricedNode, price_graph, with_defaults
from treering.workloads.real_step import RealStep
from treering.workloads.replay import Replay, Task, replay
from treering.workloads.tasks import stored_tasks

# A step with more unmeasured time than this counts as extrapolated. Not tuned.
_MAX_UNMEASURED_SHARE = 0.05


class PricedStep:
    """The graphs of one rank at one world size, priced by one estimator."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        scheduler_results: Sequence[SchedulerResult],
        estimator: Estimator,
        rules: CoverageRules,
        overlap_cost: float = 0.0,
    ) -> None:
        self.world_size = graphs[0].world_size
        self.nodes_by_graph = [
            price_graph(graph, estimator, rules, result.analytical_us)
            for graph, result in zip(graphs, scheduler_results, strict=True)
        ]
        self.nodes = [priced for nodes in self.nodes_by_graph for priced in nodes]
        self._graphs = graphs
        self._overlap_cost = overlap_cost
        self._scheduler_results = scheduler_results
        self._fused_groups = with_defaults(rules).fused_groups

    def coverage(self, workload: str, real_step: RealStep | None) -> dict[str, Any]:
        """Compute M1 to M5, the share of fitted calls, and M6 if there is a real step."""
        records = (priced.coverage_record() for priced in self.nodes)
        report = coverage_report(records, self._fused_groups)
        report["fitted"] = self._fitted_coverage()
        if real_step:
            hit_us = sum(priced.time_us for priced in self.nodes if priced.outcome == Outcome.HIT)
            report["m6"] = end_to_end_ratio(
                hit_us,
                real_step.compute_us,
                real_step.communication_us,
                workload=workload,
                trace=real_step.trace,
            )
        return report

    @cached_property
    def replays(self) -> dict[Order, Replay]:
        """The predicted step in each order that the scheduler gave."""
        orders = self._scheduler_results[0].orders
        return {order: replay(self._graphs_in(order), self._overlap_cost) for order in orders}

    @property
    def obstacle(self) -> Obstacle | None:
        """Why no graph of the step can be scheduled, if one reason holds for all."""
        obstacles = {result.obstacle for result in self._scheduler_results}
        return obstacles.pop() if len(obstacles) == 1 else None

    @property
    def unmeasured_share(self) -> float:
        """The share of the nodes' time that belongs to missed calls."""
        missed_us = sum(priced.time_us for priced in self.nodes if priced.miss)
        total_us = sum(priced.time_us for priced in self.nodes)
        return share(missed_us, total_us)

    @property
    def is_extrapolated(self) -> bool:
        """Whether any collective, or too much of the time, lies outside the measurements."""
        if any(map(_is_extrapolated_collective, self.nodes)):
            return True
        return self.unmeasured_share > _MAX_UNMEASURED_SHARE

    def _fitted_coverage(self) -> dict[str, Any]:
        """Count the misses that a fit to other shapes prices, and weigh them as M5 does."""
        fitted = [
            priced
            for priced in self.nodes
            if priced.miss and priced.miss.reason == MissReason.FITTED
        ]
        fitted_us = sum(priced.analytical_us for priced in fitted)
        total_us = sum(priced.analytical_us for priced in self.nodes)
        return {"calls": len(fitted), "latency_share": share(fitted_us, total_us)}

    def _graphs_in(self, order: Order) -> list[list[Task]]:
        graphs = []
        for index, result in enumerate(self._scheduler_results):
            if result.tasks:
                graphs.append(result.tasks[order])
            else:
                tasks = stored_tasks(self._graphs[index], self.nodes_by_graph[index])
                by_name = {task.node: task for task in tasks}
                graphs.append([by_name[name] for name in result.orders[order]])
        return graphs


def _is_extrapolated_collective(priced: PricedNode) -> bool:
    if priced.node.collective is None:
        return False
    return priced.estimate is None or priced.estimate.basis in (Basis.SCALED, Basis.EXTRAPOLATED)
