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


def verdicts(rank):
    from torch._inductor.fx_passes.spmd_check import spmd_check

    from treering import check_spmd

    logging.disable(logging.WARNING)
    cases = spmd_cases.graphs(rank, spmd_cases.mesh(rank))
    with contextlib.redirect_stdout(io.StringIO()):
        return [
            (name, is_mismatch, check_spmd(graph), spmd_check(graph))
            for name, (is_mismatch, graph) in cases.items()
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = spawn(verdicts, spmd_cases.WORLD_SIZE, Path(scratch))[0]
    print("| Rank 1 differs in | It is | treering | PyTorch |\n| --- | --- | --- | --- |")
    for name, is_mismatch, *passes in rows:
        cells = [
            ("passes" if ok else "fails") + (" **wrongly**" if ok == is_mismatch else "")
            for ok in passes
        ]
        print(f"| {name} | {'a mismatch' if is_mismatch else 'harmless'} | {' | '.join(cells)} |")
