"""Winners, outliers, the tuner config and the findings."""

from treering.core.files import write_text
from treering.core.notes import Finding, write_findings
from treering.orchestration.job import Job, logged
from treering.sweeps import findings, schemas
from treering.sweeps.outliers import find_outliers
from treering.sweeps.tuner import tuner_config
from treering.sweeps.winners import find_winners, merge_segments

snakemake: Job

with logged(snakemake):
    given, params, output = snakemake.input, snakemake.params, snakemake.output
    measurements = schemas.MEASUREMENTS.read(given.measurements)
    winners = find_winners(measurements, tie_percent=params.tie_percent)
    outliers, suspects = find_outliers(measurements, outlier_percent=params.outlier_percent)
    schemas.WINNERS.write(winners, output.winners)
    schemas.WINNER_SEGMENTS.write(merge_segments(winners), output.segments)
    schemas.OUTLIERS.write(outliers, output.outliers)
    schemas.SUSPECT_HOSTS.write(suspects, output.suspects)
    write_text(tuner_config(measurements, tie_percent=params.tie_percent), output.tuner)
    said = [
        *findings.outlier_findings(outliers, suspects),
        *findings.winner_findings(winners),
        *findings.quality_findings(
            schemas.SUMMARY.read(given.summary), schemas.RUNS.read(given.runs)
        ),
        *findings.curve_findings(schemas.CURVES.read(given.curves), schemas.DIPS.read(given.dips)),
        *(Finding("note", f"A combination was skipped: {reason}.") for reason in params.skipped),
    ]
    write_findings(said, output.findings)
