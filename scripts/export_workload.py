"""Trace a built workload's training step."""

from pathlib import Path

from treering.config.workloads import GraphExport
from treering.orchestration.job import Job, logged
from treering.pytorch.export import export_workload

snakemake: Job

with logged(snakemake):
    export_workload(GraphExport(**snakemake.params.workload), Path(snakemake.output.graphs))
