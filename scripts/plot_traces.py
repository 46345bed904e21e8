"""Draw a job's steps, ops and collectives."""

from treering.config.cluster import read_cluster
from treering.figures.saving import save_drawings
from treering.figures.traces import draw_traces
from treering.orchestration.job import Job, logged
from treering.traces.schemas import (
    IDLE,
    INSTANCES,
    OP_SHAPES,
    STEPS,
    TOP_KERNELS,
    TOP_OPS,
    TRACES,
    WAITS,
)

snakemake: Job

with logged(snakemake):
    cluster = snakemake.params.cluster
    drawings = draw_traces(
        traces=TRACES.read(snakemake.input.traces),
        steps=STEPS.read(snakemake.input.steps),
        top_ops=TOP_OPS.read(snakemake.input.top_ops),
        waits=WAITS.read(snakemake.input.waits),
        instances=INSTANCES.read(snakemake.input.instances),
        op_shapes=OP_SHAPES.read(snakemake.input.op_shapes),
        top_kernels=TOP_KERNELS.read(snakemake.input.top_kernels),
        idle=IDLE.read(snakemake.input.idle),
        stated_gpu=read_cluster(cluster).resolve().gpu if cluster else None,
    )
    save_drawings(drawings, snakemake.output[0], snakemake.threads)
