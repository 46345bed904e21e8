"""Benchmark on this machine exactly what an estimator misses of a workload."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from treering.config.placement import LOCAL
from treering.config.workloads import CoverageRules
from treering.core.errors import MeasurementError
from treering.core.phrases import listed
from treering.core.vocabulary import DEFAULT
from treering.estimators.build import build_estimator, same_device
from treering.estimators.estimator import Estimator
from treering.estimators.points import op_point, sweep_points
from treering.estimators.schemas import COLLECTIVE_POINTS, OP_POINTS
from treering.graphs.format import Graph, tensors_in
from treering.measure import machine, takes
from treering.measure.launches import OPS_FILE, PERF_FILE, Launch, OpsLaunch, SweepLaunch
from treering.measure.plan import find_obstacle
from treering.measure.run import measure
from treering.ops.calls import OpCall
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.summary import summarize
from treering.workloads.pricing import Priced, price_graph
from treering.workloads.schemas import FILLED

_TIMEOUT_S = 3600.0


@dataclass(slots=True)
class Filling:
    """`outcomes` has a row for each gap. `folders` are the raw data behind the new points."""

    outcomes: list[dict[str, Any]] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    ops: list[dict[str, Any]] = field(default_factory=list)
    collectives: list[pd.DataFrame] = field(default_factory=list)

    def note(self, gaps: Iterable[Priced], **outcome: Any) -> None:
        self.outcomes += [
            {"target": gap.node.target, "shapes": json.dumps(gap.shapes), **outcome} for gap in gaps
        ]

    def table(self) -> pd.DataFrame:
        return FILLED.from_rows(self.outcomes)


def fill_gaps(
    graphs: Sequence[Graph],
    estimator_dir: Path,
    out_dir: Path,
    raw_dir: Path,
    *,
    rules: CoverageRules,
    ranks_per_node: int | None,
) -> Filling:
    """Write the estimator, with what could be measured added, into `out_dir`."""
    estimator, filling = Estimator.load(estimator_dir, ranks_per_node=ranks_per_node), Filling()
    gaps: dict[object, tuple[Priced, dict[str, Any]]] = {}
    for graph in graphs:
        values = {node.name: node.example for node in graph.nodes}
        for priced in price_graph(graph, estimator, rules, {}):
            if priced.miss_reason:
                gaps.setdefault(priced.node.priced or priced.node.target, (priced, values))
    on_cpu = estimator.time_kind == "cpu" or estimator.backends == ["gloo"]
    device = machine.cpu_name() if on_cpu else next(iter(machine.gpu_names() or []), None)
    if device is None or not all(same_device(device, other) for other in estimator.devices):
        reason = (
            f"the estimator is for {listed(estimator.devices)}, "
            f"and this machine has {device or 'no GPU'}"
        )
        filling.note((gap for gap, _ in gaps.values()), not_run=reason)
    else:
        place = {"nodes": 1, "launcher": LOCAL, "backend": "gloo" if on_cpu else "nccl"}
        filling.note(
            (gap for gap, _ in gaps.values() if not gap.node.priced),
            not_run="its arguments are unknown",
        )
        _fill_ops(
            [gap for gap in gaps.values() if gap[0].node.call], device, place, raw_dir, filling
        )
        _fill_collectives(
            [gap for gap, _ in gaps.values() if gap.node.collective],
            estimator,
            place,
            raw_dir,
            filling,
        )
    collectives = [
        COLLECTIVE_POINTS.read(estimator_dir / "collectives.parquet"),
        *filling.collectives,
    ]
    ops = [OP_POINTS.read(estimator_dir / "ops.parquet"), OP_POINTS.from_rows(filling.ops)]
    build_estimator(
        pd.concat(collectives, ignore_index=True),
        pd.concat(ops, ignore_index=True),
        out_dir,
        mix_devices=True,
    )
    return filling


def _measured(launch: Launch, raw_dir: Path, filling: Filling) -> Path:
    """The same gaps are measured only once, however often the analysis runs."""
    takes.restore(raw_dir, launch)
    if not takes.is_measured(raw_dir, launch):
        measure(launch, raw_dir, _TIMEOUT_S)
    filling.folders.append(takes.launch_dir(raw_dir, launch))
    return filling.folders[-1]


def _with_tensors(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_with_tensors(item, values) for item in value]
    return values[value["node"]] if isinstance(value, dict) and "node" in value else value


def _fill_ops(
    gaps: list[tuple[Priced, dict[str, Any]]],
    device: str,
    place: dict[str, Any],
    raw_dir: Path,
    filling: Filling,
) -> None:
    if not gaps:
        return
    ops = [
        {
            "target": gap.node.target,
            "args": {k: _with_tensors(v, values) for k, v in gap.node.args.items()},
        }
        for gap, values in gaps
    ]
    folder = _measured(OpsLaunch(world_size=1, **place, device=device, ops=ops), raw_dir, filling)
    labels = {
        "time_kind": "cpu" if place["backend"] == "gloo" else "device",
        "source": "benchmark of gaps",
        "device": device,
        "origin": "measured",
    }
    for (gap, _), result in zip(gaps, json.loads((folder / OPS_FILE).read_text()), strict=True):
        assert isinstance(gap.node.call, OpCall)
        if "error" in result:
            filling.note([gap], not_run=result["error"])
        else:
            filling.ops.append(op_point(gap.node.call, result["times_us"]) | labels)
            filling.note([gap], time_us=filling.ops[-1]["time_us"])


def _fill_collectives(
    gaps: list[Priced], estimator: Estimator, place: dict[str, Any], raw_dir: Path, filling: Filling
) -> None:
    batches: dict[tuple[str, int, str, int], dict[int, Priced]] = defaultdict(dict)
    for gap in gaps:
        call = gap.node.collective
        assert call is not None
        dtype = next(tensors_in(gap.node.value), {"dtype": "float32"})["dtype"]
        batches[call.collective, call.world_size, dtype, estimator.place(call.group)[0] or 1][
            call.size_bytes
        ] = gap
    room = (
        max(2, machine.core_count())
        if place["backend"] == "gloo"
        else len(machine.gpu_names() or [])
    )
    for (collective, world_size, dtype, nodes), own in batches.items():
        launch = SweepLaunch(
            **place,
            world_size=world_size,
            runner="torch",
            collective=collective,
            algorithm=DEFAULT,
            protocol=DEFAULT,
            dtype=dtype,
            sizes=sorted(own),
            cycles=5,
            iterations=10,
            warmup=3,
            replicate=1,
        )
        try:
            if nodes > 1 or world_size > room:
                raise MeasurementError(
                    f"{world_size} ranks do not fit this machine"
                    if nodes == 1
                    else f"its group spans {nodes} nodes"
                )
            if obstacle := find_obstacle(launch):
                raise MeasurementError(obstacle)
            log = SweepLog(
                path=str(_measured(launch, raw_dir, filling) / PERF_FILE), origin="measured"
            )
        except MeasurementError as error:
            filling.note(own.values(), not_run=str(error))
            continue
        points = sweep_points({"for gaps": summarize(collect_measurements([log]).measurements)})
        filling.collectives.append(points)
        for size, gap in own.items():
            filling.note(
                [gap], time_us=points.time_us.iloc[(points.size_bytes - size).abs().argmin()]
            )
