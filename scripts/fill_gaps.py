"""Benchmark what the estimator misses of a workload."""

from pathlib import Path

from treering.config.workloads import CoverageRules
from treering.core.files import write_json
from treering.measure.fill import fill_gaps
from treering.measure.launches import FILL_VERSION
from treering.orchestration.job import Job, logged
from treering.workloads.files import lowest_rank_graphs, readable
from treering.workloads.schemas import FILLED

snakemake: Job

with logged(snakemake):
    given, params, output = snakemake.input, snakemake.params, snakemake.output
    filling = fill_gaps(
        lowest_rank_graphs(readable(given.graphs, given.problems))[0],
        Path(given.estimator[0]).parent,
        Path(output.estimator),
        Path(params.raw),
        rules=CoverageRules(**params.rules),
        ranks_per_node=params.ranks_per_node,
    )
    FILLED.write(filling.table(), output.filled)
    folders = [folder.relative_to(Path(params.raw).parent).as_posix() for folder in filling.folders]
    write_json({"raw": folders}, output.receipts, version=FILL_VERSION)
