"""Draw a sweep's hosts and settings, its latency and bus bandwidth, and its winner map."""

from itertools import chain

from treering.figures.acceptance import draw_acceptance
from treering.figures.saving import save_drawings
from treering.figures.standings import draw_limits, draw_settings
from treering.figures.sweeps import draw_sweep
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import CURVES, HOSTS, PAIRS, SETTINGS, SUMMARY, WINNERS

snakemake: Job

with logged(snakemake):
    inputs = snakemake.input
    curves = CURVES.read(inputs.curves)
    drawings = chain(
        draw_acceptance(PAIRS.read(inputs.pairs), HOSTS.read(inputs.hosts), curves),
        draw_limits(curves),
        draw_settings(SETTINGS.read(inputs.settings), curves),
        draw_sweep(SUMMARY.read(inputs.summary), WINNERS.read(inputs.winners)),
    )
    save_drawings(drawings, snakemake.output[0], snakemake.threads)
