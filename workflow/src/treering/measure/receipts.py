"""Read what a launch recorded about itself."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from treering.core.files import read_json
from treering.measure.launches import RECEIPT_FILE, RECEIPT_VERSION
from treering.sweeps.collect import SweepLog


def read_receipt(folder: Path) -> dict[str, Any]:
    return read_json(folder / RECEIPT_FILE, version=RECEIPT_VERSION)


def with_receipt(log: SweepLog) -> SweepLog:
    """A measured log has no debug lines, so its channel count comes from the separate debug run."""
    if log.origin == "imported":
        return log
    return replace(log, channels_used=read_receipt(Path(log.path).parent).get("channels_used"))
