"""Trace the training step of a workload's `model` or `function`."""

from pathlib import Path

from treering.config.workloads import GraphExport
from treering.orchestration.job import Job, logged
from treering.pytorch.export import export_workload

snakemake: Job

with logged(snakemake):
    workload = GraphExport(**snakemake.params.workload)
    export_workload(workload, Path(snakemake.output.graphs))
