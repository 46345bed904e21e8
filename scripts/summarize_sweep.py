"""Compute statistics for each point and each curve of a sweep."""

from treering.orchestration.job import Job, logged
from treering.sweeps.curves import describe_curves
from treering.sweeps.schemas import CURVES, DIPS, MEASUREMENTS, SUMMARY
from treering.sweeps.summary import summarize

snakemake: Job

with logged(snakemake):
    summary = summarize(MEASUREMENTS.read(snakemake.input.measurements))
    curves, dips = describe_curves(summary)
    SUMMARY.write(summary, snakemake.output.summary)
    CURVES.write(curves, snakemake.output.curves)
    DIPS.write(dips, snakemake.output.dips)
