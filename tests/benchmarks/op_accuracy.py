"""Errors of the op fits on real traces, with one shape left out at a time.

python tests/benchmarks/op_accuracy.py CORPUS
"""

import sys
import tempfile
from pathlib import Path

from treering.core.tables import rows_of
from treering.estimators.accuracy import cross_validate, summarize_accuracy
from treering.estimators.op_fit import fit_ops
from treering.estimators.points import op_points
from treering.estimators.schemas import COLLECTIVE_POINTS
from treering.traces.dataset import gather_batches, ingest_batch
from treering.traces.schemas import TRACES


def errors_by_family(corpus, scratch):
    """Fit each job by itself, and pool the errors of all jobs by family."""
    tested = []
    for job in sorted((corpus / "traces").iterdir()):
        folder = scratch / job.name
        ingest_batch(map(str, job.iterdir()), folder / "batch")
        traces = gather_batches([folder / "batch"], folder, origin="imported").traces
        TRACES.write(traces, folder / "traces.csv")
        points = op_points(job.name, folder)
        _, tested_in_job = fit_ops(rows_of(points[points.time_kind == "device"]))
        tested += tested_in_job
    validation = cross_validate(COLLECTIVE_POINTS.from_rows([]), tested)
    return summarize_accuracy(validation).set_index("name")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        errors = errors_by_family(Path(sys.argv[1]), Path(scratch))
    print(errors.loc[:, "points":"in_interval_percent"].round(1).to_string())
