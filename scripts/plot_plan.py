"""Draw a plan."""

from treering.figures.plans import draw_plan
from treering.figures.saving import save_drawings
from treering.orchestration.job import Job, logged
from treering.plans.schemas import LAYOUTS, SCALING

snakemake: Job

with logged(snakemake):
    drawings = draw_plan(
        LAYOUTS.read(snakemake.input.layouts), SCALING.read(snakemake.input.scaling)
    )
    save_drawings(drawings, snakemake.output[0])
