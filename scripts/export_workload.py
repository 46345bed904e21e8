"""Trace a built workload's training step."""

from pathlib import Path

from treering.bridge.export import export_workload
from treering.config.models import Build
from treering.pipeline.job import Job, logged

snakemake: Job

with logged(snakemake):
    export_workload(Build(**snakemake.params.workload), Path(snakemake.output.graphs))
