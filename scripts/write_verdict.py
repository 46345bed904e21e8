"""Join the findings of all sources into the verdict."""

from pathlib import Path

from treering.core.problems import read_problems
from treering.core.verdict import write_verdict
from treering.orchestration.job import Job, logged
from treering.orchestration.report import build_verdict

snakemake: Job

with logged(snakemake):
    params = snakemake.params
    problems = [problem for table in snakemake.input.problems for problem in read_problems(table)]
    verdict = build_verdict(Path(params.results), params.sources, problems, params.input_files)
    write_verdict(verdict, snakemake.output.verdict)
