"""Judge profiler traces in one process, as the rules of the traces stage do."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from treering.config.draft import ConfigDraft
from treering.core.vocabulary import Origin
from treering.orchestration.stage import CheckedSource, CheckRequest
from treering.traces.breakdown import break_down
from treering.traces.communication_kernels import KernelPattern, parse_kernel_patterns
from treering.traces.dataset import gather_datasets, ingest_batch
from treering.traces.draft import add_traces
from treering.traces.findings import trace_findings
from treering.traces.ingest import TABLE_NAMES
from treering.traces.match import match_ranks
from treering.traces.schemas import (
    COLLECTIVES,
    OP_SHAPES,
    STEPS,
    TOP_KERNELS,
    TOP_OPS,
    TRACES,
    WAITS,
)
from treering.traces.top_ops import read_op_times, top_ops


def check_traces(request: CheckRequest) -> list[CheckedSource]:
    """Judge each job that `treering init` would propose."""
    kernel_patterns = parse_kernel_patterns(request.communication_kernels)
    draft = ConfigDraft()
    add_traces(request.files["traces"], draft)
    return [
        _check_job(name, entry["files"], kernel_patterns)
        for name, entry in draft.sections["traces"].items()
    ]


def _check_job(
    name: str, files: Sequence[str], kernel_patterns: Sequence[KernelPattern]
) -> CheckedSource:
    with tempfile.TemporaryDirectory(prefix="treering-traces-") as temporary:
        batch = Path(temporary, "batch")
        datasets = {table: Path(temporary, table) for table in TABLE_NAMES}
        ingest_batch(files, batch, kernel_patterns)
        traces, steps, problems = gather_datasets([batch], datasets, origin=Origin.IMPORTED.value)
        if traces.empty:
            return CheckedSource(name=name, findings=(), problems=problems, is_judged=False)
        collectives = COLLECTIVES.read(datasets["collectives"])
        costliest_ops = top_ops(read_op_times(datasets["ops"]))
        breakdown = break_down(temporary, traces, steps)
    matched = match_ranks(collectives)

    def write(tables: Path, figures: Path) -> None:
        # Imported here, since only a report needs matplotlib.
        from treering.figures.style import save_drawings
        from treering.figures.traces import draw_traces

        TRACES.write(traces, tables / "traces.csv")
        STEPS.write(steps, tables / "steps.csv")
        TOP_OPS.write(costliest_ops, tables / "top_ops.csv")
        OP_SHAPES.write(breakdown.op_shapes, tables / "op_shapes.csv")
        TOP_KERNELS.write(breakdown.top_kernels, tables / "top_kernels.csv")
        WAITS.write(matched.waits, tables / "waits.csv")
        drawings = draw_traces(
            traces=traces,
            steps=steps,
            top_ops=costliest_ops,
            waits=matched.waits,
            instances=matched.instances,
        )
        save_drawings(drawings, figures)

    findings = trace_findings(
        traces=traces,
        steps=steps,
        collectives=collectives,
        instances=matched.instances,
        waits=matched.waits,
    )
    return CheckedSource(
        name=name, findings=findings, problems=[*problems, *matched.problems], write=write
    )
