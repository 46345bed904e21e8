"""Rebuild and validate the communicators of one job."""

from pathlib import Path

from treering.core.notes import write_findings
from treering.core.problems import record_problems
from treering.orchestration.job import Job, logged
from treering.topology import schemas
from treering.topology.read import build_topology

snakemake: Job

with logged(snakemake):
    params, output = snakemake.params, snakemake.output
    is_measured = params.origin == "measured"
    # gloo's own algorithms log no wiring.
    logs = [log for log in params.logs if not is_measured or Path(log).stat().st_size]
    topology = build_topology(logs, origin=params.origin)
    record_problems(
        topology.problems,
        output.problems,
        source=f"topology {snakemake.wildcards.name}",
        strict=params.strict,
        usable=is_measured or not topology.communicators.empty,
    )
    for name, table in schemas.TOPOLOGY_TABLES.items():
        table.write(getattr(topology, name), output[name])
    write_findings(topology.findings, output.findings)
