"""Compare the graphs of all ranks."""

from dataclasses import asdict

from treering.core.files import write_json, write_text
from treering.core.problems import record_problems
from treering.graphs.compare import SPMD_VERSION, compare_graphs
from treering.orchestration.job import Job, logged
from treering.workloads.files import find_unreadable, rank_files, readable

snakemake: Job

with logged(snakemake):
    sources, params, output = snakemake.input.graphs, snakemake.params, snakemake.output
    problems = find_unreadable(sources)
    record_problems(
        problems,
        output.problems,
        source=f"workload {snakemake.wildcards.name}",
        strict=params.strict,
        usable=len(problems) < len(sources),
    )
    files = rank_files(readable(sources, output.problems))
    report = compare_graphs(files, rank_sets=params.rank_sets)
    verdict = {"ok": report.ok, "headline": report.headline, **asdict(report)}
    write_json(verdict, output.verdict, version=SPMD_VERSION)
    write_text(f"{report}\n", output.text)
