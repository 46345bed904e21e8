"""Keep every finished measurement.

Snakemake deletes a job's outputs before it runs the job again. So a launch first writes a take
under raw/takes/, which nothing deletes, and its outputs are links to that.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from treering.core.files import link_or_copy
from treering.measure.launches import RECEIPT_FILE, Launch


def launch_dir(raw_dir: Path, launch: Launch) -> Path:
    return raw_dir / launch.kind / launch.digest


def _takes_dir(raw_dir: Path, launch: Launch) -> Path:
    return raw_dir / "takes" / launch.digest


def is_measured(raw_dir: Path, launch: Launch) -> bool:
    return (launch_dir(raw_dir, launch) / RECEIPT_FILE).exists()


@contextmanager
def new_take(raw_dir: Path, launch: Launch) -> Iterator[Path]:
    """Yield a hidden folder, which becomes a take and the launch's output only on success."""
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    takes = _takes_dir(raw_dir, launch)
    for abandoned in takes.glob(".*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    partial = takes / f".{stamp}"
    partial.mkdir(parents=True)
    try:
        yield partial
        for name in (*launch.files, RECEIPT_FILE):
            with (partial / name).open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(takes / stamp)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _publish(takes / stamp, raw_dir, launch)


def _publish(take: Path, raw_dir: Path, launch: Launch) -> None:
    for name in (*launch.files, RECEIPT_FILE):
        link_or_copy(take / name, launch_dir(raw_dir, launch) / name)


def restore(raw_dir: Path, launch: Launch) -> bool:
    """Bring back the last finished take if the output is gone. Returns whether it did."""
    folder = launch_dir(raw_dir, launch)
    if all((folder / name).exists() for name in (*launch.files, RECEIPT_FILE)):
        return False
    takes = sorted(_takes_dir(raw_dir, launch).glob("[!.]*"))
    if takes:
        _publish(takes[-1], raw_dir, launch)
    return bool(takes)
