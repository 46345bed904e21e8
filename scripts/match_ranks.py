"""Pair each collective across ranks, and tell transfer from waiting."""

from treering.core.notes import write_findings
from treering.core.problems import record_problems
from treering.orchestration.job import Job, logged
from treering.traces import schemas
from treering.traces.findings import trace_findings, wait_findings
from treering.traces.match import match_ranks

snakemake: Job

with logged(snakemake):
    given, output = snakemake.input, snakemake.output
    collectives, traces = (
        schemas.COLLECTIVES.read(given.collectives),
        schemas.TRACES.read(given.traces),
    )
    instances, arrivals, waits, problems = match_ranks(collectives)
    record_problems(
        problems,
        output.problems,
        source=f"trace {snakemake.wildcards.name}",
        strict=snakemake.params.strict,
    )
    schemas.INSTANCES.write(instances, output.instances)
    schemas.ARRIVALS.write(arrivals, output.arrivals)
    schemas.WAITS.write(waits, output.waits)
    steps = schemas.STEPS.read(given.steps)
    said = [*wait_findings(traces, instances, waits), *trace_findings(traces, steps, collectives)]
    write_findings(said, output.findings)
