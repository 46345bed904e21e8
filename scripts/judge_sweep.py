"""Find a sweep's winners and outliers, and write its tuner config and its findings."""

from treering.core.files import write_text
from treering.core.findings import write_findings
from treering.orchestration.job import Job, logged
from treering.sweeps import schemas
from treering.sweeps.findings import sweep_findings
from treering.sweeps.outliers import find_outliers
from treering.sweeps.tuner import tuner_config
from treering.sweeps.winners import find_winners, merge_segments

snakemake: Job

with logged(snakemake):
    params = snakemake.params
    measurements = schemas.MEASUREMENTS.read(snakemake.input.measurements)

    winners = find_winners(measurements, tie_percent=params.tie_percent)
    outliers, suspects = find_outliers(measurements, outlier_percent=params.outlier_percent)
    tuner = tuner_config(measurements, tie_percent=params.tie_percent)
    findings = sweep_findings(
        runs=schemas.RUNS.read(snakemake.input.runs),
        summary=schemas.SUMMARY.read(snakemake.input.summary),
        curves=schemas.CURVES.read(snakemake.input.curves),
        dips=schemas.DIPS.read(snakemake.input.dips),
        winners=winners,
        outliers=outliers,
        suspects=suspects,
        skipped=params.skipped,
    )

    schemas.WINNERS.write(winners, snakemake.output.winners)
    schemas.WINNER_SEGMENTS.write(merge_segments(winners), snakemake.output.segments)
    schemas.OUTLIERS.write(outliers, snakemake.output.outliers)
    schemas.SUSPECT_HOSTS.write(suspects, snakemake.output.suspects)
    write_text(tuner, snakemake.output.tuner)
    write_findings(findings, snakemake.output.findings)
