"""Join the problems of all sources, and write the page and the summary."""

from pathlib import Path

import pandas as pd

from treering.core.files import write_text
from treering.core.notes import PROBLEMS
from treering.orchestration.job import Job, logged
from treering.report.render import render_report

snakemake: Job

with logged(snakemake):
    output = snakemake.output
    problems = [PROBLEMS.from_rows([]), *map(PROBLEMS.read, snakemake.input.problems)]
    PROBLEMS.write(pd.concat(problems), output.problems)
    page, summary = render_report(Path(output.page).parent, snakemake.params.sources)
    write_text(page, output.page)
    write_text(summary, output.summary)
