"""Compute statistics for each point and each curve of a sweep, without its slow runs."""

from treering.config.cluster import read_cluster
from treering.orchestration.job import Job, logged
from treering.sweeps.analysis import summarize_sweep
from treering.sweeps.schemas import CURVES, DIPS, MEASUREMENTS, SCORES, SUMMARY

snakemake: Job

with logged(snakemake):
    cluster = read_cluster(snakemake.params.cluster) if snakemake.params.cluster else None
    summary = summarize_sweep(
        MEASUREMENTS.read(snakemake.input.measurements),
        SCORES.read(snakemake.input.scores),
        cluster,
    )
    SUMMARY.write(summary.points, snakemake.output.summary)
    CURVES.write(summary.curves, snakemake.output.curves)
    DIPS.write(summary.dips, snakemake.output.dips)
