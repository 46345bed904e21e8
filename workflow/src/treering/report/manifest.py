"""A record of what went in, what came out and how, and the check of a folder against it."""

import csv
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from treering.core.errors import InputError
from treering.core.files import read_json, sha256
from treering.core.home import WORKFLOW_DIR
from treering.measure.launches import FILL_FILE, FILL_VERSION, RECEIPT_FILE, RECEIPT_VERSION
from treering.measure.machine import describe_host, git_commit, package_version
from treering.sweeps.schemas import RUNS
from treering.topology.schemas import COMMUNICATORS

MANIFEST_FILE = "manifest.json"
MANIFEST_VERSION = 1
_PACKAGES = ("treering", "snakemake", "torch", "numpy", "scipy", "pandas", "pyarrow", "matplotlib")


def build_manifest(
    results: Path,
    *,
    config: Mapping[str, Any],
    inputs: Iterable[str],
    outputs: Iterable[str],
    command: str,
) -> dict[str, Any]:
    """Outputs are named from the results folder, so that it can move."""
    paths = [Path(output) for output in outputs]
    for path in [path for path in paths if path.name == FILL_FILE]:
        paths += [results / folder for folder in read_json(path, version=FILL_VERSION)["raw"]]
    files = sorted({file for path in paths for file in _files_in(path)})
    names = {file: Path(os.path.relpath(file, results)).as_posix() for file in files}
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command,
        "working_directory": str(Path.cwd()),
        "config": config,
        "versions": {
            "python": platform.python_version(),
            **{name: package_version(name) for name in _PACKAGES},
            "treering_commit": git_commit(WORKFLOW_DIR),
            **_logged_versions(files),
        },
        "host": describe_host(),
        "launches": {
            str(Path(names[file]).parent): read_json(file, version=RECEIPT_VERSION)
            for file in files
            if file.name == RECEIPT_FILE
        },
        "inputs": {path: _describe(Path(path)) for path in sorted(set(inputs))},
        "outputs": {names[file]: _describe(file) | _count_rows(file) for file in files},
    }


def _files_in(path: Path) -> Iterator[Path]:
    found = path.rglob("*") if path.is_dir() else [path]
    return (file for file in found if file.is_file() and not file.name.startswith("."))


def _describe(file: Path) -> dict[str, Any]:
    return {"sha256": sha256(file), "bytes": file.stat().st_size}


def _count_rows(file: Path) -> dict[str, int]:
    if file.suffix == ".parquet":
        return {"rows": pq.read_metadata(file).num_rows}
    if file.suffix != ".csv":
        return {}
    csv.field_size_limit(1 << 30)
    with file.open(encoding="utf-8", newline="") as text:
        return {"rows": sum(1 for _ in csv.reader(text)) - 1}


def _logged_versions(files: Sequence[Path]) -> dict[str, list[str]]:
    libraries: set[str] = set()
    benchmarks: set[str] = set()
    for file in files:
        if file.name == "runs.csv":
            runs = RUNS.read(file)
            libraries.update(runs.library_version.dropna())
            benchmarks.update(runs.benchmark_version.dropna())
        elif file.name == "communicators.csv":
            libraries.update(
                name for name in COMMUNICATORS.read(file).library if name[-1].isdigit()
            )
    return {"communication_libraries": sorted(libraries), "benchmarks": sorted(benchmarks)}


class Verification(NamedTuple):
    checked: int
    faults: list[str]
    absent_inputs: list[str]


def verify_results(results: Path) -> Verification:
    """Outputs must all be there and unchanged. Inputs are checked where they can still be found."""
    path = results / MANIFEST_FILE
    manifest = read_json(path, version=MANIFEST_VERSION)
    try:
        outputs = {results / name: facts["sha256"] for name, facts in manifest["outputs"].items()}
        inputs = {name: facts["sha256"] for name, facts in manifest["inputs"].items()}
        homes = (results.parent, Path(manifest["working_directory"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(path, f"is damaged: {error!r}") from None
    faults = [
        f"{file}: {'changed' if file.is_file() else 'missing'}"
        for file, digest in outputs.items()
        if not file.is_file() or sha256(file) != digest
    ]
    # A stranger in a dataset folder changes what readers of that folder see.
    for folder in sorted(
        {file.parent for file in outputs if file.parent.parent.parent.name == "traces"}
    ):
        faults += [
            f"{file}: not in the manifest"
            for file in folder.glob("*.parquet")
            if file not in outputs
        ]
    absent = []
    for name, digest in inputs.items():
        found = [home / name for home in homes if (home / name).is_file()]
        if not found:
            absent.append(name)
        elif not any(sha256(file) == digest for file in found):
            faults.append(f"{found[0]}: this input has changed since the run")
    return Verification(len(outputs) + len(inputs) - len(absent), faults, absent)
