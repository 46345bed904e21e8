"""Draw a sweep's pairs of hosts, its scaling, latency and bus bandwidth, and its winner map."""

from itertools import chain

from treering.figures.acceptance import draw_acceptance
from treering.figures.style import save_drawings
from treering.figures.sweeps import draw_sweep
from treering.orchestration.job import Job, logged
from treering.sweeps.schemas import CURVES, HOSTS, PAIRS, SUMMARY, WINNERS

snakemake: Job

with logged(snakemake):
    inputs = snakemake.input
    of_hosts = draw_acceptance(
        PAIRS.read(inputs.pairs), HOSTS.read(inputs.hosts), CURVES.read(inputs.curves)
    )
    of_curves = draw_sweep(SUMMARY.read(inputs.summary), WINNERS.read(inputs.winners))
    save_drawings(chain(of_hosts, of_curves), snakemake.output[0])
