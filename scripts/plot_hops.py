"""Draw hop latencies."""

from treering.figures.hops import draw_hops
from treering.figures.saving import save_drawings
from treering.hops.schemas import PAIRS, SLOW_LINKS, SUMMARY
from treering.orchestration.job import Job, logged

snakemake: Job

with logged(snakemake):
    drawings = draw_hops(
        SUMMARY.read(snakemake.input.summary),
        PAIRS.read(snakemake.input.pairs),
        SLOW_LINKS.read(snakemake.input.slow_links),
    )
    save_drawings(drawings, snakemake.output[0])
