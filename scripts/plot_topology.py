"""Draw a job's trees and rings."""

from treering.figures.saving import save_drawings
from treering.figures.topology import draw_topology
from treering.orchestration.job import Job, logged
from treering.topology.schemas import CHANNELS, COMMUNICATORS, RINGS, TREES

snakemake: Job

with logged(snakemake):
    drawings = draw_topology(
        COMMUNICATORS.read(snakemake.input.communicators),
        CHANNELS.read(snakemake.input.channels),
        TREES.read(snakemake.input.trees),
        RINGS.read(snakemake.input.rings),
    )
    save_drawings(drawings, snakemake.output[0], snakemake.threads)
