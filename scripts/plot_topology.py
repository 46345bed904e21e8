"""Draw a job's trees and rings."""

from treering.figures.style import save_drawings
from treering.figures.topology import draw_topology
from treering.orchestration.job import Job, logged
from treering.topology.schemas import CHANNELS, COMMUNICATORS, RINGS, TREES

snakemake: Job

with logged(snakemake):
    given = snakemake.input
    drawings = draw_topology(
        COMMUNICATORS.read(given.communicators),
        CHANNELS.read(given.channels),
        TREES.read(given.trees),
        RINGS.read(given.rings),
    )
    save_drawings(drawings, snakemake.output[0])
