"""Fit an estimator to its sweeps and traces."""

from treering.estimators.build import write_estimator
from treering.estimators.fit import fit_estimator
from treering.estimators.points import gather_points, read_traced_job
from treering.estimators.schemas import EstimatorFiles
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import SUMMARY

snakemake: Job

with logged(snakemake):
    inputs = snakemake.input
    params = snakemake.params
    summaries = dict(zip(params.sweeps, map(SUMMARY.read, inputs.sweeps), strict=True))
    # Each of these lists has an item for each traced job, in the same order.
    jobs = map(
        read_traced_job,
        params.traces,
        params.ranks_per_node,
        inputs.traces,
        inputs.ops,
        inputs.collectives,
        inputs.instances,
        inputs.arrivals,
    )
    points = gather_points(summaries, jobs)
    fitted = fit_estimator(points.collectives, points.ops, mix_devices=params.mix_devices)
    write_estimator(fitted, EstimatorFiles(**snakemake.output))
