"""Draw a job's steps, ops and collectives."""

from treering.figures.style import save_drawings
from treering.figures.traces import draw_traces
from treering.orchestration.job import Job, logged
from treering.traces.schemas import INSTANCES, STEPS, TOP_OPS, TRACES, WAITS

snakemake: Job

with logged(snakemake):
    drawings = draw_traces(
        traces=TRACES.read(snakemake.input.traces),
        steps=STEPS.read(snakemake.input.steps),
        top_ops=TOP_OPS.read(snakemake.input.top_ops),
        waits=WAITS.read(snakemake.input.waits),
        instances=INSTANCES.read(snakemake.input.instances),
    )
    save_drawings(drawings, snakemake.output[0])
