"""Draw a workload's coverage and predictions."""

from pathlib import Path

from treering.figures.style import save_drawings
from treering.figures.workloads import draw_workload
from treering.orchestration.job import Job, logged
from treering.workloads.schemas import COVERAGE, SCALING, TIMELINE, read_origin

snakemake: Job

with logged(snakemake):
    given = snakemake.input
    origin = read_origin(Path(given.schedule).parent)
    drawings = draw_workload(
        COVERAGE.read(given.coverage),
        TIMELINE.read(given.timeline),
        SCALING.read(given.scaling),
        origin,
    )
    save_drawings(drawings, snakemake.output[0])
