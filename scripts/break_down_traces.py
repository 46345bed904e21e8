"""Rank a job's ops by shape and its kernels by name, and tell why its devices idle."""

from pathlib import Path

from treering.config.cluster import read_cluster
from treering.orchestration.job import Job, logged
from treering.traces.breakdown import break_down
from treering.traces.schemas import IDLE, OP_SHAPES, STEPS, TOP_KERNELS, TRACES, UTILISATION

snakemake: Job

with logged(snakemake):
    cluster = snakemake.params.cluster
    breakdown = break_down(
        Path(snakemake.input.ops).parent,
        TRACES.read(snakemake.input.traces),
        STEPS.read(snakemake.input.steps),
        stated_gpu=read_cluster(cluster).resolve().gpu if cluster else None,
    )
    OP_SHAPES.write(breakdown.op_shapes, snakemake.output.op_shapes)
    TOP_KERNELS.write(breakdown.top_kernels, snakemake.output.top_kernels)
    IDLE.write(breakdown.idle, snakemake.output.idle)
    UTILISATION.write(breakdown.utilisation, snakemake.output.utilisation)
