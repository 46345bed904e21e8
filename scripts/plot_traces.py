"""Draw a job's steps, ops and collectives."""

from treering.figures.style import save_drawings
from treering.figures.traces import draw_traces
from treering.orchestration.job import Job, logged
from treering.traces.schemas import INSTANCES, STEPS, TOP_OPS, TRACES, WAITS

snakemake: Job

with logged(snakemake):
    given = snakemake.input
    drawings = draw_traces(
        TRACES.read(given.traces),
        STEPS.read(given.steps),
        TOP_OPS.read(given.top_ops),
        WAITS.read(given.waits),
        INSTANCES.read(given.instances),
    )
    save_drawings(drawings, snakemake.output[0])
