"""Stream a batch of traces into Parquet."""

from treering.orchestration.job import Job, logged
from treering.traces.dataset import ingest_batch

snakemake: Job

with logged(snakemake):
    ingest_batch(snakemake.params.files, snakemake.output.batch)
