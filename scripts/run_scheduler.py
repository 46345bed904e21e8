"""PyTorch's analytical figures, and its overlap scheduler under both estimates."""

from pathlib import Path

from treering.core.files import read_json
from treering.estimators.estimator import Estimator
from treering.graphs.compare import SPMD_VERSION
from treering.orchestration.job import Job, logged
from treering.workloads.files import lowest_rank_graphs, readable, scaling_steps, write_plans

snakemake: Job

with logged(snakemake):
    given, params, plans = snakemake.input, snakemake.params, []
    if given.estimator:
        from treering.pytorch.schedule import (
            plan_graph,  # Without an estimator, no torch is needed.
        )

        folder = given.filling[0] if given.filling else Path(given.estimator[0]).parent
        estimator = Estimator.load(folder, ranks_per_node=params.ranks_per_node)
        options = {
            "reorder": read_json(given.verdict, version=SPMD_VERSION)["ok"],
            "peak_tflops": params.peak_tflops,
            "memory_GBs": params.memory_GBs,
        }
        sources = readable(given.graphs, given.problems)
        plans = [
            [plan_graph(graph, estimator, **options) for graph in step]
            for step in [lowest_rank_graphs(sources)[0], *scaling_steps(sources)]
        ]
    write_plans(plans, snakemake.output.plans)
