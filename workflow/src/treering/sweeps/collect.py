"""Turn the logs of one sweep into a table of measurements, without what cannot be trusted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from treering.core.errors import InputError, Problem
from treering.core.sizes import format_size
from treering.core.vocabulary import Origin
from treering.sweeps.identify import bandwidth_doubt, identify_collective
from treering.sweeps.read import read_runs, row_cells, unreadable_row_problems
from treering.sweeps.run_setup import RunSetup, StatedSetup, doubtful_defaults, resolve_setup
from treering.sweeps.runs import Row, Run
from treering.sweeps.schemas import MEASUREMENTS, RUNS

# Shorter runs could print the same numbers by chance. The limit is a judgement.
_MIN_ROWS_OF_A_COPY = 4


@dataclass(frozen=True, kw_only=True, slots=True)
class SweepLog(StatedSetup):
    """A log, and what is known about it besides its text."""

    origin: str = Origin.IMPORTED
    channels_used: int | None = None  # What NCCL set up, where `channels` is what was forced.
    variant: str | None = None  # A label for any other setting that was varied.

    @property
    def is_imported(self) -> bool:
        return self.origin == Origin.IMPORTED


class Collected(NamedTuple):
    measurements: pd.DataFrame  # A row for each data line of the used runs.
    runs: pd.DataFrame  # A row for each run, used or not.
    problems: list[Problem]


def collect_measurements(logs: Iterable[SweepLog]) -> Collected:
    """Read the logs into tables. A file or a run that cannot be used becomes a problem."""
    collector = _Collector()
    for log in logs:
        collector.add_log(log)
    return Collected(
        measurements=MEASUREMENTS.from_tuples(collector.measurement_rows),
        runs=RUNS.from_rows(collector.run_rows),
        problems=collector.problems,
    )


class _Collector:
    """The rows and problems of the logs that were read so far."""

    def __init__(self) -> None:
        self.measurement_rows: list[tuple[object, ...]] = []
        self.run_rows: list[dict[str, object]] = []
        self.problems: list[Problem] = []
        self.path_by_fingerprint: dict[tuple[object, ...], str] = {}

    def add_log(self, log: SweepLog) -> None:
        try:
            runs = read_runs(log.path)
        except InputError as error:
            self.problems.append(error.as_problem())
            return
        first_launch = len(self.run_rows)
        setups = []
        for run_number, run in enumerate(runs):
            run_row = _run_row(log, run, run_number)
            self.run_rows.append(run_row)
            try:
                _check_usable(log, run)
                setup = resolve_setup(log, run)
                self._check_not_a_copy(log, run)
            except InputError as error:
                self.problems.append(error.as_problem())
                run_row.update(used=False, problem=error.cause)
                continue
            setups.append(setup)
            run_row.update(setup._asdict(), used=True)
            self.problems += _remarks(log, run, setup)
            # A measured log is one launch, even if an old build made a run of each cycle.
            launch = first_launch + run_number if log.is_imported else first_launch
            self.measurement_rows += _measurement_rows(log, run, setup, run_number, launch)
        self.problems += doubtful_defaults(log, runs, setups)

    def _check_not_a_copy(self, log: SweepLog, run: Run) -> None:
        """Raise InputError for a run that was saved twice. It would look like a perfect repeat."""
        if len(run.rows) < _MIN_ROWS_OF_A_COPY or not log.is_imported:
            return
        # Slicing off `line`, the first field, is much faster than `_replace`.
        rows_without_lines = tuple(row[1:] for row in run.rows)
        fingerprint = (*run.hosts, hash(rows_without_lines))
        if original := self.path_by_fingerprint.get(fingerprint):
            cause = f"the run is a copy of one in {original}, so it counts once"
            raise InputError(log.path, cause, run.line)
        self.path_by_fingerprint[fingerprint] = log.path


def _check_usable(log: SweepLog, run: Run) -> None:
    if defect := run.defect():
        raise InputError(log.path, defect.text, defect.line)
    if not any(row.size_bytes for row in run.rows):
        raise InputError(log.path, "every row has size 0, so no data was moved", run.line)


def _run_row(log: SweepLog, run: Run, run_number: int) -> dict[str, object]:
    """Describe a run by its log alone."""
    is_one_program = run.copies == 1  # Interleaved copies mix their device lists and footers.
    return {
        "file": log.path,
        "run": run_number,
        "line": run.line,
        "collective": identify_collective(run, run.world_size),
        "world_size": run.world_size if is_one_program else None,
        "nodes": run.nodes if is_one_program else None,
        "rows": len(run.rows),
        "complete": run.complete and is_one_program,
        "hosts": " ".join(run.hosts),
        "cores": run.cores,
        "library_version": run.library_version,
        "benchmark_version": run.benchmark_version,
    }


def _remarks(log: SweepLog, run: Run, setup: RunSetup) -> list[Problem]:
    """List the problems of a run that is used all the same."""
    problems = unreadable_row_problems(log.path, run)
    if log.is_imported:
        if doubt := bandwidth_doubt(run, setup.collective, setup.world_size):
            problems.append(Problem(log.path, run.line, doubt))
    elif run.reduced_max_bytes:
        cause = f"sizes above {format_size(run.reduced_max_bytes)} did not fit in memory"
        problems.append(Problem(log.path, run.line, cause))
    return problems


def _measurement_rows(
    log: SweepLog, run: Run, setup: RunSetup, run_number: int, launch: int
) -> list[tuple[object, ...]]:
    """Make a tuple for each row of the run, in the order of the columns of MEASUREMENTS."""
    hosts = " ".join(run.hosts)
    device = run.device_name
    run_modes = _run_modes(run)
    origin = Origin.SIMULATED if run.simulated else log.origin
    return [
        (
            *setup,
            row.dtype,
            *row_cells(run, row, cycle),
            log.path,
            run_number,
            launch,
            hosts,
            row.channels_used or run.channels_used or log.channels_used,
            log.variant,
            ", ".join(_row_modes(row) + run_modes) or None,
            run.backend,
            device,
            origin,
        )
        for row, cycle in zip(run.rows, run.cycles(), strict=True)
    ]


def _row_modes(row: Row) -> list[str]:
    """Name what makes this row's time unlike that of an out-of-place sum."""
    modes = []
    if row.redop and row.redop != "sum":
        modes.append(row.redop)
    if row.out_of_place is None:
        modes.append("in place")
    return modes


def _run_modes(run: Run) -> list[str]:
    """Name the options that make all times of this run unlike those of a plain run."""
    modes = []
    if run.blocking:
        modes.append("blocking")
    if run.graph_launches > 0:
        modes.append("graph")
    if run.aggregated > 1:
        modes.append(f"{run.aggregated} aggregated")
    if run.groups > 1:
        modes.append(f"{run.groups} groups")
    return modes
