"""Errors of the op fits on real traces, with one shape left out at a time.

python tests/benchmarks/op_accuracy.py CORPUS
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from treering.core.tables import rows_of
from treering.estimators.accuracy import cross_validate, summarize_accuracy
from treering.estimators.op_fit import fit_ops
from treering.estimators.points import op_points
from treering.estimators.schemas import COLLECTIVE_POINTS
from treering.traces.dataset import gather_batches, ingest_batch
from treering.traces.schemas import TRACES


def errors_by_family(corpus, scratch):
    """Each job is fitted by itself, and the errors are pooled."""
    tested = []
    for job in sorted((corpus / "traces").iterdir()):
        folder = scratch / job.name
        ingest_batch(map(str, job.iterdir()), folder / "batch")
        TRACES.write(
            gather_batches([folder / "batch"], folder, origin="imported").traces,
            folder / "traces.csv",
        )
        points = op_points(job.name, folder)
        tested += fit_ops(rows_of(points[points.time_kind == "device"]))[1]
    return summarize_accuracy(cross_validate(COLLECTIVE_POINTS.from_rows([]), tested)).set_index(
        "name"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, pd.option_context("display.width", 200):
        print(errors_by_family(Path(sys.argv[1]), Path(folder)).iloc[:, 1:6].round(1).to_string())
