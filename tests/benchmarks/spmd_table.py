"""What treering's SPMD check and PyTorch's say of each case, on four spawned gloo ranks.

PYTHONPATH=tests python tests/benchmarks/spmd_table.py
"""

import contextlib
import io
import logging
import tempfile
from pathlib import Path

from support import spmd_cases
from support.ranks import spawn


def table_rows(rank):
    """Run both checks on every case, and return a row of the table for each."""
    from torch._inductor.fx_passes.spmd_check import spmd_check as pytorch_check

    from treering import check_spmd as treering_check

    logging.disable(logging.WARNING)
    rows = []
    for name, case in spmd_cases.graphs(rank, spmd_cases.mesh(rank)).items():
        cells = [name, "a mismatch" if case.is_mismatch else "harmless"]
        for check in (treering_check, pytorch_check):
            with contextlib.redirect_stdout(io.StringIO()):
                passes = check(case.graph)
            cells.append(format_verdict(passes, case.is_mismatch))
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def format_verdict(passes, is_mismatch):
    verdict = "passes" if passes else "fails"
    is_wrong = passes == is_mismatch
    return f"{verdict} **wrongly**" if is_wrong else verdict


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows_of_rank = spawn(table_rows, spmd_cases.WORLD_SIZE, Path(scratch))
    print("| Rank 1 differs in | It is | treering | PyTorch |")
    print("| --- | --- | --- | --- |")
    print("\n".join(rows_of_rank[0]))
