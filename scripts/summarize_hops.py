"""Simulate hops or read measured ones, and fit latency and bandwidth."""

from pathlib import Path

from treering.chipsim.hops import simulate_hops
from treering.config.fabric import FabricSpec
from treering.config.hops import Hops
from treering.core.notes import write_findings
from treering.hops import analysis, schemas
from treering.measure.launches import HOPS_FILE
from treering.measure.receipts import read_receipt
from treering.orchestration.job import Job, logged

snakemake: Job

with logged(snakemake):
    hops, output = Hops(**snakemake.params.hops), snakemake.output
    if hops.runner == "fabric":
        timings = schemas.TIMINGS.from_rows([])
        summary = schemas.SUMMARY.from_rows(
            simulate_hops(hops, FabricSpec(**snakemake.params.fabric))
        )
    else:
        timings = schemas.TIMINGS.read(Path(snakemake.input[0], HOPS_FILE))
        summary = analysis.summarize_timings(timings, read_receipt(Path(snakemake.input[0])))
    fits, slow_links = (
        analysis.fit_hops(summary),
        analysis.find_slow_links(timings, hops.slow_percent),
    )
    schemas.SUMMARY.write(summary, output.summary)
    schemas.FITS.write(fits, output.fits)
    schemas.PAIRS.write(analysis.fit_pairs(timings), output.pairs)
    schemas.SLOW_LINKS.write(slow_links, output.slow_links)
    write_findings(analysis.hop_findings(summary, fits, slow_links), output.findings)
