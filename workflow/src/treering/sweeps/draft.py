"""Propose config entries for nccl-tests logs, for `treering init`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treering.config.draft import ConfigDraft
from treering.core.errors import InputError
from treering.core.vocabulary import algorithms, normalise
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.identify import identify_collective, possible_collectives
from treering.sweeps.read import read_runs
from treering.sweeps.run_setup import ALGORITHM_IN_NAME
from treering.sweeps.runs import UNKNOWN_DEVICE, Run

_VENDOR_PREFIX = re.compile(r"^(nvidia|tesla|amd) ")


def add_sweeps(files: Sequence[str], draft: ConfigDraft) -> None:
    """Add a sweep and an estimator for each kind of device, since kinds must not be pooled."""
    entries_by_device: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for file in files:
        try:
            runs = read_runs(file)
        except InputError as error:
            draft.left_out.append(error.as_problem())
            continue
        entries_by_device[_device_names(runs)].append(_log_entry(file, runs))
    for device, entries in entries_by_device.items():
        _add_sweep(device, entries, draft)


def _add_sweep(device: str, entries: Sequence[dict[str, Any]], draft: ConfigDraft) -> None:
    measurements, _, problems = collect_measurements(SweepLog(**entry) for entry in entries)
    if measurements.empty:
        draft.left_out += problems
        return
    # An entry that states nothing is written as a plain path.
    logs = [entry["path"] if entry.keys() == {"path"} else entry for entry in entries]
    name = draft.add("sweeps", _VENDOR_PREFIX.sub("", device.lower()), {"logs": logs})
    if measurements.device.nunique() == 1:
        draft.add("estimators", name, {"sweeps": [name]})


def _device_names(runs: Sequence[Run]) -> str:
    known_names = {run.device_name for run in runs} - {UNKNOWN_DEVICE}
    return " ".join(sorted(known_names)) or UNKNOWN_DEVICE


def _log_entry(file: str, runs: Sequence[Run]) -> dict[str, Any]:
    """Make an entry of `logs`, which states what the file's name says and its text does not."""
    entry = {"path": file}
    file_name = Path(file).name
    if collective := _collective_from_name(file_name, runs):
        entry["collective"] = collective
    if algorithm := _algorithm_from_name(file_name, runs):
        entry["algorithm"] = algorithm
    return entry


def _collective_from_name(file_name: str, runs: Sequence[Run]) -> str | None:
    """Find a collective in the name that fits the first run whose collective is unknown."""
    for run in runs:
        if run.rows and not identify_collective(run, run.world_size):
            possible = possible_collectives(run, run.world_size)
            named = [name for name in possible if normalise(name) in normalise(file_name)]
            return max(named, key=len, default=None)  # "all_reduce" also contains "reduce".
    return None


def _algorithm_from_name(file_name: str, runs: Sequence[Run]) -> str | None:
    if any("NCCL_ALGO" in run.settings for run in runs):
        return None
    named = {algorithms.parse(word) for word in ALGORITHM_IN_NAME.findall(file_name)}
    return named.pop() if len(named) == 1 else None
