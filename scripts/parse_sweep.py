"""Read a sweep's logs into one table."""

from treering.core.problems import record_problems
from treering.measure.receipts import with_receipt
from treering.orchestration.job import Job, logged
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.schemas import MEASUREMENTS, RUNS

snakemake: Job

with logged(snakemake):
    logs = [with_receipt(SweepLog(**log)) for log in snakemake.params.logs]
    measurements, runs, problems = collect_measurements(logs)
    record_problems(
        problems,
        snakemake.output.problems,
        source=f"sweep {snakemake.wildcards.name}",
        strict=snakemake.params.strict,
        usable=not measurements.empty,
    )
    MEASUREMENTS.write(measurements, snakemake.output.measurements)
    RUNS.write(runs, snakemake.output.runs)
