"""Join a job's traces into datasets, and summarize its steps and ops."""

from pathlib import Path

from treering.core.problems import record_problems
from treering.orchestration.job import Job, logged
from treering.traces.dataset import gather_batches, top_ops
from treering.traces.schemas import STEPS, TOP_OPS, TRACES

snakemake: Job

with logged(snakemake):
    params, output = snakemake.params, snakemake.output
    batches = [Path(batch) for batch in snakemake.input]
    traces, steps, problems = gather_batches(batches, Path(output.ops).parent, origin=params.origin)
    record_problems(
        problems,
        output.problems,
        source=f"trace {snakemake.wildcards.name}",
        strict=params.strict,
        usable=not traces.empty,
    )
    TRACES.write(traces, output.traces)
    STEPS.write(steps, output.steps)
    TOP_OPS.write(top_ops(Path(output.ops)), output.top_ops)
