"""Run one launch, and keep its output with a receipt."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from treering.core.errors import MeasurementError
from treering.core.files import write_json
from treering.measure.launches import RECEIPT_FILE, RECEIPT_VERSION, Launch, SweepLaunch
from treering.measure.machine import describe_host, package_version
from treering.measure.session import Session, explain_exit
from treering.measure.sweep import measure_sweep
from treering.measure.takes import new_take

_RANK_PROGRAMS = {"traces": "capture", "hops": "hops", "ops": "ops"}


def measure(launch: Launch, raw_dir: Path, timeout_s: float) -> dict[str, Any]:
    started = datetime.now(UTC)
    with new_take(raw_dir, launch) as take:
        session = Session(launch, take, timeout_s)
        if isinstance(launch, SweepLaunch):
            facts = measure_sweep(session, launch)
        else:
            facts = _run_ranks(session, launch)
        shutil.rmtree(session.scratch)
        receipt = {
            "settings": launch.settings(),
            "started": started.isoformat(timespec="milliseconds"),
            "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **facts,
            "commands": session.commands,
            "versions": {name: package_version(name) for name in ("treering", "torch")},
            "host": describe_host(),
        }
        write_json(receipt, take / RECEIPT_FILE, version=RECEIPT_VERSION)
    return receipt


def _run_ranks(session: Session, launch: Launch) -> dict[str, Any]:
    output = session.scratch / "output"
    if status := session.run(session.rank_program(_RANK_PROGRAMS[launch.kind]), output):
        raise explain_exit(status, output)
    for name in launch.files:
        if not (session.scratch / name).exists():
            raise MeasurementError(f"the launch wrote no {name}; do all nodes share this folder?")
        (session.scratch / name).rename(session.take / name)
    facts: dict[str, Any] = json.loads((session.scratch / "facts.json").read_text())
    return facts
