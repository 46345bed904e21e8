"""Compare the graphs of all ranks."""

from dataclasses import asdict

from treering.core.files import write_json, write_text
from treering.graphs.compare import SPMD_VERSION, compare_graphs
from treering.pipeline.job import Job, logged
from treering.workloads.files import rank_files

snakemake: Job

with logged(snakemake):
    report = compare_graphs(
        rank_files(snakemake.input.graphs), rank_sets=snakemake.params.rank_sets
    )
    verdict = {"ok": report.ok, "headline": report.headline, **asdict(report)}
    write_json(verdict, snakemake.output.verdict, version=SPMD_VERSION)
    write_text(f"{report}\n", snakemake.output.text)
