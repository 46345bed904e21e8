"""Fail if a workload's coverage is under its minimums."""

from treering.core.errors import TreeringError
from treering.orchestration.job import Job, logged
from treering.workloads.findings import shortfalls
from treering.workloads.schemas import COVERAGE

snakemake: Job

with logged(snakemake):
    pairs = zip(snakemake.params.minimums.items(), snakemake.input.coverage, strict=True)
    faults = [
        f"workload {name}: {text}"
        for (name, minimums), path in pairs
        for text in shortfalls(COVERAGE.read(path), minimums)
    ]
    if faults:
        raise TreeringError(f"{'; '.join(faults)}. The report says what is missed")
