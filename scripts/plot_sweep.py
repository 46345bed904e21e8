"""Draw a sweep's latency, bus bandwidth and winner map."""

from treering.figures.style import save_drawings
from treering.figures.sweeps import draw_sweep
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import SUMMARY, WINNERS

snakemake: Job

with logged(snakemake):
    summary = SUMMARY.read(snakemake.input.summary)
    winners = WINNERS.read(snakemake.input.winners)
    save_drawings(draw_sweep(summary, winners), snakemake.output[0])
