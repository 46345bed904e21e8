"""Draw a workload's coverage and predictions."""

from treering.figures.saving import save_drawings
from treering.figures.workloads import draw_workload
from treering.orchestration.job import Job, logged
from treering.workloads.schemas import COVERAGE, SCALING, TIMELINE, read_origin

snakemake: Job

with logged(snakemake):
    drawings = draw_workload(
        COVERAGE.read(snakemake.input.coverage),
        TIMELINE.read(snakemake.input.timeline),
        SCALING.read(snakemake.input.scaling),
        read_origin(snakemake.input.schedule),
    )
    save_drawings(drawings, snakemake.output[0])
