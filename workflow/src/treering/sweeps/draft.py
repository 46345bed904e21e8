"""Propose config entries for nccl-tests logs, for `treering init`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treering.config.draft import ConfigDraft
from treering.core.errors import InputError
from treering.core.vocabulary import algorithms, normalise
from treering.sweeps.collect import ALGORITHM_IN_NAME, SweepLog, collect_measurements
from treering.sweeps.identify import identify_collective, possible_collectives
from treering.sweeps.read import read_runs
from treering.sweeps.runs import Run


def add_sweeps(files: Sequence[str], draft: ConfigDraft) -> None:
    """Machines are never pooled, so each kind of device gets a sweep and an estimator."""
    entries_by_device: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for file in files:
        try:
            runs = read_runs(file)
        except InputError as error:
            draft.left_out.append(error.as_problem())
            continue
        entries_by_device[_device_names(runs)].append(_log_entry(file, runs))
    for device, entries in entries_by_device.items():
        measurements, _, problems = collect_measurements([SweepLog(**entry) for entry in entries])
        if measurements.empty:
            draft.left_out += problems
            continue
        logs = [entry if len(entry) > 1 else entry["path"] for entry in entries]
        short_name = re.sub(r"^(nvidia|tesla|amd) ", "", device.lower())
        name = draft.add("sweeps", short_name, {"logs": logs})
        if measurements.device.nunique() == 1:
            draft.add("estimators", name, {"sweeps": [name]})


def _device_names(runs: Sequence[Run]) -> str:
    names = {run.device_name for run in runs}
    return " ".join(sorted(names - {"unknown"} or names))


def _log_entry(file: str, runs: Sequence[Run]) -> dict[str, Any]:
    """An entry of `logs`, which states what the file's name says and its text does not."""
    entry = {"path": file}
    file_name = Path(file).name
    unnamed = [run for run in runs if run.rows and not identify_collective(run, run.world_size)]
    if unnamed:
        possible = possible_collectives(unnamed[0], unnamed[0].world_size)
        in_name = [name for name in possible if normalise(name) in normalise(file_name)]
        if in_name:
            entry["collective"] = str(max(in_name, key=len))
    named_algorithms = {algorithms.parse(word) for word in ALGORITHM_IN_NAME.findall(file_name)}
    if len(named_algorithms) == 1 and not any("NCCL_ALGO" in run.settings for run in runs):
        entry["algorithm"] = named_algorithms.pop()
    return entry
