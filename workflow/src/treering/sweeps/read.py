"""Read nccl-tests output, as text or JSON."""

import re
import warnings
from pathlib import Path

import pandas as pd

from treering.core.errors import InputError, InputWarning, Problem, StrPath
from treering.core.streams import detect_encoding, open_unpacked
from treering.sweeps.identify import bandwidth_doubt, identify_collective
from treering.sweeps.json_log import read_json_run
from treering.sweeps.runs import Half, Row, Run
from treering.sweeps.schemas import PERF_ROWS
from treering.sweeps.text_log import read_text_runs


def read_runs(path: StrPath) -> list[Run]:
    """Every run in a file, usable or not. Raises InputError if there is none."""
    is_pipe = Path(path).is_fifo()  # It can be read only once.
    if not is_pipe and _opens_like_json(path):
        try:
            return [read_json_run(path)]
        except InputError:
            # A text log may open with some other program's line of JSON.
            runs = read_text_runs(path)
            if not any(run.rows or run.devices for run in runs):
                raise
            return runs
    runs = read_text_runs(path)
    if not runs:
        raise InputError(path, "holds no nccl-tests table: it has no nThread line and no row")
    return runs


def _opens_like_json(path: StrPath) -> bool:
    with open_unpacked(path) as stream:
        head = stream.read(256)
    if not head:
        raise InputError(path, stream.damage or "is empty")
    return bool(re.match(r'\s*\{\s*"', head.decode(detect_encoding(head), errors="ignore")))


def read_perf_log(path: StrPath) -> pd.DataFrame:
    """Read the output of nccl-tests or rccl-tests into a table with a row per data line.

    Rows of unfinished or wrong runs are returned too: `run_problem` is null on those that can be
    trusted. What cannot be returned gives an InputWarning, and a file without a single usable
    line raises InputError with the cause.
    """
    rows: list[tuple[object, ...]] = []
    lost: list[Problem] = []
    for number, run in enumerate(read_runs(path)):
        defect = run.defect()
        if defect and (run.copies > 1 or not run.rows):
            lost.append(Problem(str(path), *defect))
            continue
        lost += [Problem(str(path), *unreadable) for unreadable in run.unreadable_rows]
        collective = identify_collective(run, run.world_size)
        if not defect and (doubt := bandwidth_doubt(run, collective, run.world_size)):
            lost.append(Problem(str(path), run.line, doubt))
        start = (number, run.complete, collective, run.world_size, run.nodes)
        for row, cycle in zip(run.rows, run.cycles(), strict=True):
            rows.append((*start, row.dtype, *row_cells(run, row, cycle), defect and defect[1]))
    if not rows:
        raise InputError(path, lost[0].problem, lost[0].line)
    for problem in lost:
        warnings.warn(str(problem), InputWarning, stacklevel=2)
    return PERF_ROWS.from_tuples(rows)


def row_cells(run: Run, row: Row, cycle: int) -> tuple[object, ...]:
    """The columns from size_bytes to line."""

    def cells(half: Half | None) -> tuple[float | None, ...]:
        return (*half[:3], run.wrong(half)) if half else (None,) * 4

    return (
        row.size_bytes,
        cycle,
        *cells(row.out_of_place),
        *cells(row.in_place),
        row.elements,
        row.redop,
        row.root,
        row.line,
    )
