"""Measure the calls of a workload that its estimator misses, and fit a new estimator."""

from pathlib import Path

from treering.config.workloads import CoverageRules
from treering.core.files import write_json
from treering.core.problems import read_problems
from treering.estimators.schemas import COLLECTIVE_POINTS, OP_POINTS
from treering.measure.fill import measure_gaps, write_filled_estimator
from treering.measure.launches import FILL_VERSION
from treering.orchestration.job import Job, logged
from treering.workloads.files import read_step, readable_files
from treering.workloads.inputs import load_estimator
from treering.workloads.schemas import FILLED
from treering.workloads.spmd import read_spmd_verdict

snakemake: Job

with logged(snakemake):
    inputs = snakemake.input
    params = snakemake.params
    outputs = snakemake.output

    files = readable_files(inputs.graphs, read_problems(inputs.problems))
    step = read_step(files, params.rank_sets, is_spmd=read_spmd_verdict(inputs.verdict).ok)
    estimator = load_estimator(inputs.estimator, params.ranks_per_node)
    collective_points = COLLECTIVE_POINTS.read(inputs.collective_points[0])
    op_points = OP_POINTS.read(inputs.op_points[0])

    rules = CoverageRules(**params.rules)
    filling = measure_gaps(step.graphs, estimator, Path(params.raw), rules=rules)

    write_filled_estimator(filling, collective_points, op_points, Path(outputs.estimator))
    FILLED.write(filling.table(), outputs.filled)
    write_json({"raw": filling.raw_folders}, outputs.receipts, version=FILL_VERSION)
