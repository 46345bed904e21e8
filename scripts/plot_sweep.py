"""Draw a sweep."""

from treering.figures.style import save_drawings
from treering.figures.sweeps import draw_sweep
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import SUMMARY, WINNERS

snakemake: Job

with logged(snakemake):
    given = snakemake.input
    drawings = draw_sweep(SUMMARY.read(given.summary), WINNERS.read(given.winners))
    save_drawings(drawings, snakemake.output[0])
