"""Read a launch's receipt: the file launch.json, which says what was run and on which hardware."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from treering.core.files import read_json
from treering.core.vocabulary import Origin
from treering.measure.launches import RECEIPT_FILE, RECEIPT_VERSION
from treering.sweeps.collect import SweepLog


def read_receipt(folder: Path) -> dict[str, Any]:
    return read_json(folder / RECEIPT_FILE, version=RECEIPT_VERSION)


def with_receipt(log: SweepLog) -> SweepLog:
    """Add the channel count from its receipt to a measured log. An imported log is unchanged.

    A measured log holds no debug lines, so only the launch's separate debug run saw the count.
    """
    if log.origin == Origin.IMPORTED:
        return log
    receipt = read_receipt(Path(log.path).parent)
    return replace(log, channels_used=receipt.get("channels_used"))
