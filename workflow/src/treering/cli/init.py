"""`treering init`: write a config for the files that the user has."""

import glob
import os
import re
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml

from treering.cli.recognise import Recognised, peek_trace, recognise
from treering.config.load import ConfigError, expand_pattern
from treering.config.schema import SECTIONS
from treering.core.errors import InputError, TreeringError
from treering.core.files import write_text
from treering.core.home import DEFAULT_CONFIG, WORKFLOW_DIR
from treering.core.phrases import counted, listed
from treering.core.vocabulary import algorithms, normalise
from treering.sweeps.collect import ALGORITHM_IN_NAME, SweepLog, collect_measurements
from treering.sweeps.identify import identify_collective, possible_collectives
from treering.sweeps.read import read_runs

Key = TypeVar("Key")
_LOG_SUFFIX = re.compile(r"(\.(log|txt|out|gz|zst))+$")
_HEADER = (
    "# Written by `treering init`. Check what it guessed, then run `treering run --cores 8`.\n"
)


def main(arguments: Namespace) -> int:
    if DEFAULT_CONFIG.exists() and not arguments.force:
        raise InputError(DEFAULT_CONFIG, "exists already; pass --force to replace it")
    if arguments.paths:
        files = [recognise(path) for path in _files(arguments.paths)]
        for file in files:
            if file.refusal:
                print(f"Left out: {file.path} {file.refusal}", file=sys.stderr)
        config = draft_config(files)
        text = _HEADER + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=200)
        contents = listed(f"{len(entries)} in {section}" for section, entries in config.items())
    else:
        demo = (WORKFLOW_DIR / DEFAULT_CONFIG).read_text("utf-8")
        text, contents = demo[demo.index("\n") + 1 :], "the demo"
    write_text(
        text.replace("README.md in this folder", "treering's config/README.md"), DEFAULT_CONFIG
    )
    print(f"Wrote {DEFAULT_CONFIG}: {contents}. Next: treering run --cores 8")
    return 0


def _files(paths: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for path in paths:
        try:
            found |= dict.fromkeys(
                expand_pattern(f"{glob.escape(path)}/**" if Path(path).is_dir() else path, ())
            )
        except ConfigError as error:
            raise TreeringError(str(error)) from None
    # An earlier run's results are no input.
    ours = [
        f"{folder}{os.sep}"
        for folder in {Path(f).parent for f in found if Path(f).name == "report.html"}
    ]
    return [
        file for file in found if not file.startswith(tuple(ours)) and Path(file) != DEFAULT_CONFIG
    ]


def draft_config(files: Sequence[Recognised]) -> dict[str, Any]:
    config: dict[str, dict[str, Any]] = defaultdict(dict)

    def add(section: str, wish: str, entry: dict[str, Any]) -> str:
        stem = re.sub(r"[^\w.+-]+", "_", wish).strip("_.+-")[:60].removesuffix(".csv") or section
        name = next(
            n for n in (stem, *(f"{stem}_{i}" for i in range(2, 10**6))) if n not in config[section]
        )
        config[section][name] = entry
        return name

    # Machines are never pooled, so each kind of device gets a sweep and an estimator.
    for device, own in _grouped(
        (" ".join(sorted(f.devices)), f.path) for f in files if f.devices
    ).items():
        entries = [_log_entry(path) for path in own]
        logs = [SweepLog(**entry) for entry in entries]
        measurements, _, problems = collect_measurements(logs)
        if measurements.empty:
            print("\n".join(f"Left out: {problem}" for problem in problems), file=sys.stderr)
            continue
        wish = re.sub(r"^(nvidia|tesla|amd) ", "", device.lower())
        name = add("sweeps", wish, {"logs": [e if len(e) > 1 else e["path"] for e in entries]})
        if measurements.device.nunique() == 1:
            add("estimators", name, {"sweeps": [name]})
    debug_logs = [file for file in files if file.is_debug_log]
    for (folder, _), own in _grouped(
        ((Path(f.path).parent, "" if f.is_one_process else Path(f.path).name), f.path)
        for f in debug_logs
    ).items():
        add(
            "topologies",
            folder.resolve().name if len(own) > 1 else _LOG_SUFFIX.sub("", Path(own[0]).name),
            {"logs": own},
        )
    for folder, own in _grouped((Path(f.path).parent, f.path) for f in files if f.is_trace).items():
        for job in _jobs(own):
            wish = (
                folder.resolve().name
                if len(job) == len(own)
                else Path(job[0]).name.partition(".")[0]
            )
            name = add("traces", wish, {"files": job})
            if peek_trace(job[0]).can_be_priced:
                add("estimators", name, {"traces": [name]})
    for folder, own in _grouped((Path(f.path).parent, f.path) for f in files if f.is_graph).items():
        add("workloads", folder.resolve().name, {"graphs": own})
    if not config:
        raise TreeringError(f"none of the {counted(len(files), 'file')} can be used")
    return {section: config[section] for section in SECTIONS if section in config}


def _grouped(pairs: Iterable[tuple[Key, str]]) -> dict[Key, list[str]]:
    groups: dict[Key, list[str]] = defaultdict(list)
    for key, path in pairs:
        groups[key].append(path)
    return groups


def _jobs(traces: list[str]) -> list[list[str]]:
    """The traces in one folder are one job if they have one world size, and it is above 1."""
    sizes = ((peek_trace(path).world_size, path) for path in traces)
    return list(_grouped((size if size > 1 else path, path) for size, path in sizes).values())


def _log_entry(path: str) -> dict[str, Any]:
    """State what the file's name says and its text does not."""
    entry, runs, name = {"path": path}, read_runs(path), Path(path).name
    unnamed = [run for run in runs if run.rows and not identify_collective(run, run.world_size)]
    named = [
        c
        for run in unnamed[:1]
        for c in possible_collectives(run, run.world_size)
        if normalise(c) in normalise(name)
    ]
    if named:
        entry["collective"] = max(named, key=len)
    words = {algorithms.parse(word) for word in ALGORITHM_IN_NAME.findall(name)}
    if len(words) == 1 and not any("NCCL_ALGO" in run.settings for run in runs):
        entry["algorithm"] = words.pop()
    return entry
