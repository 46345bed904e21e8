"""All that is said of a workload: coverage, estimates and predicted steps."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from treering.config.workloads import CoverageRules
from treering.core.files import write_json, write_text
from treering.core.tables import rows_of
from treering.estimators.estimate import EXTRAPOLATED, FITTED, SCALED
from treering.estimators.estimator import Estimator
from treering.graphs.format import Graph
from treering.traces.timeline import whole_steps
from treering.workloads import schemas
from treering.workloads.coverage import HIT, RATES, coverage_report, end_to_end_ratio
from treering.workloads.files import Plan
from treering.workloads.gaps import describe_coverage, find_gaps
from treering.workloads.pricing import Priced, price_graph, with_defaults
from treering.workloads.replay import Replay, perfetto_trace, replay

_MEASURED_ENOUGH = 0.95  # Of a step's time, or the step counts as extrapolated.


@dataclass(frozen=True, slots=True)
class RealStep:
    """The kernels of a typical step of a trace, for M6."""

    trace: str
    compute_us: float
    communication_us: float

    @staticmethod
    def of(trace: str, steps: pd.DataFrame) -> "RealStep":
        whole = whole_steps(steps)
        return RealStep(trace, whole.compute_sum_us.median(), whole.communication_sum_us.median())


class PricedStep:
    """The graphs of one rank at one world size, priced by one estimator."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        plans: Sequence[Plan],
        estimator: Estimator,
        rules: CoverageRules,
    ) -> None:
        self.world_size = graphs[0].world_size
        self.rules = rules
        self.plans = plans
        pairs = zip(graphs, plans, strict=True)
        self.graphs = [
            price_graph(graph, estimator, rules, plan.analytical_us) for graph, plan in pairs
        ]
        self.nodes: list[Priced] = [priced for graph in self.graphs for priced in graph]

    def coverage(self, workload: str, real: RealStep | None) -> dict[str, Any]:
        report = coverage_report(
            (p.record() for p in self.nodes), with_defaults(self.rules).fused_groups
        )
        fitted = [p for p in self.nodes if p.miss_reason == FITTED]
        total_us = sum(p.analytical_us for p in self.nodes)
        share = sum(p.analytical_us for p in fitted) / total_us if total_us else 0.0
        report["fitted"] = {"calls": len(fitted), "latency_share": share}
        if real:
            hit_us = sum(p.time_us for p in self.nodes if p.outcome == HIT)
            report["m6"] = end_to_end_ratio(
                hit_us, real.compute_us, real.communication_us, workload=workload, trace=real.trace
            )
        return report

    def replays(self) -> dict[str, Replay]:
        named = [{priced.node.name: priced for priced in graph} for graph in self.graphs]
        return {
            order: replay(zip((plan.orders[order] for plan in self.plans), named, strict=True))
            for order in self.plans[0].orders
        }

    def scaling_rows(self) -> Iterator[dict[str, Any]]:
        total_us = sum(p.time_us for p in self.nodes) or 1.0
        unmeasured = sum(p.time_us for p in self.nodes if p.miss_reason) / total_us
        guessed = any(
            p.node.collective and (not p.estimate or p.estimate.basis in (SCALED, EXTRAPOLATED))
            for p in self.nodes
        )
        for order, own in self.replays().items():
            yield {
                "world_size": self.world_size,
                **_times(order, own),
                "unmeasured_percent": 100 * unmeasured,
                "extrapolated": guessed or unmeasured > 1 - _MEASURED_ENOUGH,
            }

    def estimate_rows(self) -> Iterator[dict[str, Any]]:
        for index, graph in enumerate(self.graphs):
            for p in graph:
                row = {
                    "graph": index,
                    "node": p.node.name,
                    "target": p.node.target,
                    "shapes": json.dumps(p.shapes),
                    "source": "no answer",
                }
                if estimate := p.estimate:
                    row |= {
                        "estimate_us": estimate.time_us,
                        "low_us": estimate.low_us,
                        "high_us": estimate.high_us,
                        "source": estimate.source,
                    }
                yield row | {
                    "analytical_us": p.analytical_us,
                    "outcome": p.outcome,
                    "miss_reason": p.miss_reason,
                }


def _times(order: str, own: Replay) -> dict[str, Any]:
    return {"order": order} | {
        column: getattr(own, column) for column in schemas.SCHEDULES.columns[1:]
    }


def _coverage_row(tables: str, report: dict[str, Any]) -> dict[str, Any]:
    return {
        "tables": tables,
        **{f"{name}_percent": 100 * report[name][rate] for name, rate in RATES.items()},
        "fitted_time_percent": 100 * report["fitted"]["latency_share"],
        "m6_ratio": report.get("m6", {}).get("m6_ratio"),
    }


def write_assessment(
    out_dir: Path,
    steps: Sequence[PricedStep],
    unfilled: PricedStep | None,
    *,
    origin: str,
    real: RealStep | None,
) -> None:
    """`steps` starts with the workload's own world size. It is empty if there is no estimator."""
    main = steps[0] if steps else None
    report = main.coverage(out_dir.name, real) if main else {}
    rows = [_coverage_row("after filling" if unfilled else "as given", report)] if main else []
    if unfilled:
        report["before_filling"] = unfilled.coverage(out_dir.name, real)
        rows.insert(0, _coverage_row("before filling", report["before_filling"]))
    coverage, gaps = schemas.COVERAGE.from_rows(rows), find_gaps(main.nodes if main else [])
    replays = main.replays() if main else {}
    schedules = schemas.SCHEDULES.from_rows(_times(order, own) for order, own in replays.items())
    by_size = sorted(steps, key=lambda step: step.world_size or 0) if len(steps) > 1 else []
    scaling = schemas.SCALING.from_rows(row for step in by_size for row in step.scaling_rows())
    spans = ({"order": order, **span} for order, own in replays.items() for span in own.spans)

    write_json(report, out_dir / "coverage.json", version=schemas.COVERAGE_VERSION)
    write_text(describe_coverage(coverage, gaps), out_dir / "coverage.txt")
    schemas.COVERAGE.write(coverage, out_dir / "coverage.csv")
    schemas.GAPS.write(gaps, out_dir / "gaps.csv")
    schemas.ESTIMATES.write(
        schemas.ESTIMATES.from_rows(main.estimate_rows() if main else []), out_dir / "estimates.csv"
    )
    schemas.SCHEDULES.write(schedules, out_dir / "schedules.csv")
    schemas.SCALING.write(scaling, out_dir / "scaling.csv")
    schemas.TIMELINE.write(schemas.TIMELINE.from_rows(spans), out_dir / "timeline.parquet")
    write_json(
        perfetto_trace(replays),
        out_dir / "timeline.json",
        version=schemas.SCHEDULE_VERSION,
        indent=None,
    )
    schedule = {
        "origin": origin,
        "scheduled": len(replays) > 1,
        "orders": rows_of(schedules),
        "scaling": rows_of(scaling),
    }
    write_json(schedule, out_dir / "schedule.json", version=schemas.SCHEDULE_VERSION)
