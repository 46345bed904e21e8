"""Turn the logs of one sweep into labelled measurements, leaving out what cannot be trusted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from treering.core.errors import InputError, Problem
from treering.core.phrases import listed
from treering.core.sizes import format_size
from treering.core.vocabulary import (
    COLLECTIVES,
    DEFAULT,
    Spellings,
    algorithms,
    collectives,
    protocols,
)
from treering.sweeps.identify import bandwidth_doubt, identify_collective, possible_collectives
from treering.sweeps.read import read_runs, row_cells
from treering.sweeps.runs import Row, Run
from treering.sweeps.schemas import MEASUREMENTS, RUNS

ALGORITHM_IN_NAME = re.compile(r"(?<![a-z])(ring|tree|nvls)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, slots=True)
class SweepLog:
    """A log, and what is known about it besides its text."""

    path: str
    origin: str = "imported"
    collective: str | None = None
    algorithm: str | None = None
    protocol: str | None = None
    channels: int | None = None
    channels_used: int | None = None
    variant: str | None = None
    world_size: int | None = None
    nodes: int | None = None


class Collected(NamedTuple):
    measurements: pd.DataFrame
    runs: pd.DataFrame
    problems: list[Problem]


class _Labels(NamedTuple):
    collective: str
    world_size: int
    nodes: int
    algorithm: str
    protocol: str
    channels: int | None


def collect_measurements(logs: Iterable[SweepLog]) -> Collected:
    measurements: list[tuple[object, ...]] = []
    runs: list[dict[str, object]] = []
    problems: list[Problem] = []
    first_seen: dict[tuple[object, ...], str] = {}
    for log in logs:
        try:
            found = read_runs(log.path)
        except InputError as error:
            problems.append(error.as_problem())
            continue
        guessed_default: set[str] = set()
        for number, run in enumerate(found):
            runs.append(_describe(log, number, run))
            try:
                labels = _label(log, run)
                _refuse_copy(log, run, first_seen)
            except InputError as error:
                problems.append(error.as_problem())
                runs[-1].update(used=False, problem=error.cause)
                continue
            runs[-1].update(labels._asdict())
            problems += _remarks(log, run, labels)
            guessed_default.update(
                key
                for key in ("algorithm", "protocol")
                if getattr(log, key) is None and getattr(labels, key) == DEFAULT
            )
            # Old builds repeat cycles as runs within one log, which is still one launch.
            launch = len(runs) - 1 - (number if log.origin != "imported" else 0)
            measurements += _rows(log, run, labels, number, launch)
        problems += _hints(log, found, guessed_default)
    return Collected(MEASUREMENTS.from_tuples(measurements), RUNS.from_rows(runs), problems)


def _hints(log: SweepLog, runs: list[Run], guessed_default: set[str]) -> Iterator[Problem]:
    """Signs that a log which counts as the default was forced, and so is pooled wrongly."""
    path = PurePath(log.path)
    named = ALGORITHM_IN_NAME.search(path.name) or ALGORITHM_IN_NAME.fullmatch(path.parent.name)
    for key, variable in (("algorithm", "NCCL_ALGO"), ("protocol", "NCCL_PROTO")):
        echoed = next(filter(None, (run.mentioned_settings.get(variable) for run in runs)), None)
        if key not in guessed_default:
            continue
        if echoed:
            sign, choice = f"it echoes {variable}={echoed}", echoed
        elif named and key == "algorithm":
            sign, choice = f"its name says {named[1]}", algorithms.parse(named[1])
        else:
            continue
        cause = (
            f"{sign}, but the log does not say that the {key} was forced, so it counts as the "
            f"default; state `{key}: {choice}` or `{key}: default` for it"
        )
        yield Problem(log.path, None, cause)


def _describe(log: SweepLog, number: int, run: Run) -> dict[str, object]:
    return {
        "file": log.path,
        "run": number,
        "line": run.line,
        "collective": identify_collective(run, run.world_size),
        "world_size": run.world_size if run.copies == 1 else None,
        "nodes": run.nodes if run.copies == 1 else None,
        "rows": len(run.rows),
        "complete": run.complete and run.copies == 1,
        "used": True,
        "hosts": " ".join(run.hosts),
        "cores": run.cores,
        "library_version": run.library_version,
        "benchmark_version": run.benchmark_version,
    }


def _label(log: SweepLog, run: Run) -> _Labels:
    """Raises InputError if the run is unusable, or contradicts what was stated about it."""

    def refuse(cause: str) -> InputError:
        return InputError(log.path, cause, run.line)

    if defect := run.defect():
        raise InputError(log.path, defect[1], defect[0])
    if not any(row.size_bytes for row in run.rows):
        raise refuse("every row has size 0")
    world_size, nodes = run.world_size or log.world_size, log.nodes or run.nodes
    if world_size is None or nodes is None:
        raise refuse("the run has no device list; state `world_size` and `nodes` for this log")
    if log.world_size not in (None, world_size):
        raise refuse(
            f"the config states world_size {log.world_size}, but it lists {world_size} ranks"
        )
    collective = _collective(log, run, world_size)
    if collective not in COLLECTIVES and bandwidth_doubt(run, collective, world_size):
        raise refuse(f"treering does not know how {collective} counts its bus bandwidth")

    def settle(stated: str | None, variable: str, words: Spellings) -> str:
        logged = forced_choice(run.settings.get(variable), collective, words)
        if stated and logged and stated != logged:
            raise refuse(f"the config states {words.what} {stated}, but it ran with {logged}")
        return stated or logged or DEFAULT

    algorithm = settle(log.algorithm, "NCCL_ALGO", algorithms)
    if algorithm == "Tree" and collective != "all_reduce":
        raise refuse(f"Tree exists only for all_reduce, so this {collective} run did not use it")
    fewest, most = (run.settings.get(f"NCCL_{end}_NCHANNELS", "") for end in ("MIN", "MAX"))
    channels = log.channels or (int(most) if most.isdecimal() and fewest == most else None)
    protocol = settle(log.protocol, "NCCL_PROTO", protocols)
    return _Labels(collective, world_size, nodes, algorithm, protocol, channels)


def _collective(log: SweepLog, run: Run, world_size: int) -> str:
    if run.printed_collective:
        return run.printed_collective
    possible = possible_collectives(run, world_size)
    if log.collective and (log.collective in possible or not possible):
        return log.collective
    if log.collective:
        cause = f"the config states {log.collective}, but the rows are those of {listed(possible)}"
    elif collective := identify_collective(run, world_size):
        return collective
    else:
        options = f"fit {listed(possible)}" if possible else "fit none that treering knows"
        cause = (
            f"the log does not name its collective, and its rows {options}; "
            "name it in the config, as in `{path: ..., collective: all_reduce}`"
        )
    raise InputError(log.path, cause, run.line)


def forced_choice(value: str | None, collective: str, words: Spellings) -> str | None:
    """What a value of NCCL_ALGO or NCCL_PROTO, such as `ring;allreduce:tree`, forces here."""
    choice = None
    for clause in (value or "").split(";"):
        target, _, names = clause.rpartition(":")
        if names and (not target or collectives.get(target) == collective):
            # A list or an exclusion leaves NCCL a choice, so it stays as it was written.
            choice = names if re.search("[,^]", names) else words.get(names) or names
    return choice


def _refuse_copy(log: SweepLog, run: Run, first_seen: dict[tuple[object, ...], str]) -> None:
    """A log that was saved twice would pass for a noiseless repeat."""
    if len(run.rows) < 4 or log.origin != "imported":
        return
    content = (*run.hosts, hash(tuple(row[1:] for row in run.rows)))
    if content in first_seen:
        cause = f"the run is a copy of one in {first_seen[content]}, so it counts once"
        raise InputError(log.path, cause, run.line)
    first_seen[content] = log.path


def _remarks(log: SweepLog, run: Run, labels: _Labels) -> list[Problem]:
    remarks = [Problem(log.path, *unreadable) for unreadable in run.unreadable_rows]
    if run.reduced_max_bytes and log.origin != "imported":
        limit = format_size(run.reduced_max_bytes)
        remarks.append(Problem(log.path, run.line, f"sizes above {limit} did not fit in memory"))
    if log.origin == "imported" and (
        doubt := bandwidth_doubt(run, labels.collective, labels.world_size)
    ):
        remarks.append(Problem(log.path, run.line, doubt))
    return remarks


def _rows(
    log: SweepLog, run: Run, labels: _Labels, number: int, launch: int
) -> list[tuple[object, ...]]:
    hosts, groups, device = " ".join(run.hosts), run.groups, run.device_name
    origin = "simulated" if run.simulated else log.origin
    return [
        (
            *labels,
            row.dtype,
            *row_cells(run, row, cycle),
            log.path,
            number,
            launch,
            hosts,
            row.channels_used or run.channels_used or log.channels_used,
            log.variant,
            _mode(run, row, groups),
            run.backend,
            device,
            origin,
        )
        for row, cycle in zip(run.rows, run.cycles(), strict=True)
    ]


def _mode(run: Run, row: Row, groups: int) -> str | None:
    """How the benchmark ran, where that makes its times unlike those of a plain run."""
    parts = [
        row.redop not in (None, "sum") and row.redop,
        row.out_of_place is None and "in place",
        run.blocking and "blocking",
        run.graph_launches > 0 and "graph",
        run.aggregated > 1 and f"{run.aggregated} aggregated",
        groups > 1 and f"{groups} groups",
    ]
    return ", ".join(part for part in parts if part) or None
