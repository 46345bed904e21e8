"""Fit an estimator to its sweeps and traces."""

from pathlib import Path

import pandas as pd

from treering.estimators.build import build_estimator
from treering.estimators.points import op_points, sweep_points, trace_points
from treering.estimators.schemas import OP_POINTS
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import SUMMARY

snakemake: Job

with logged(snakemake):
    params, out_dir = snakemake.params, Path(snakemake.output.description).parent
    summaries = dict(zip(params.sweeps, map(SUMMARY.read, snakemake.input.sweeps), strict=True))
    collectives, ops = [sweep_points(summaries)], [OP_POINTS.from_rows([])]
    for name, ranks_per_node in params.traces.items():
        trace_dir = out_dir.parents[1] / "traces" / name
        collectives.append(trace_points(name, trace_dir, ranks_per_node))
        ops.append(op_points(name, trace_dir))
    build_estimator(
        pd.concat(collectives, ignore_index=True),
        pd.concat(ops, ignore_index=True),
        out_dir,
        mix_devices=params.mix_devices,
    )
