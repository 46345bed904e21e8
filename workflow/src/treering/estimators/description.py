"""Bring an estimator's description, the contents of estimator.json, up to the current format."""

import re
from typing import Any

# What format version 1 wrote into a curve's note. These words must never change.
_VERSION_1_WAITING = "(times include waiting)"
_VERSION_1_STALLED = re.compile(r"\((\d+) sizes? left out as stalled\)")


def upgrade_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return the description as the current version would have stored it.

    The description inside a pickled Estimator has no format_version. So an old format is
    recognised by the fields that it lacks.
    """
    return {**description, "curves": [_upgrade_curve(curve) for curve in description["curves"]]}


def _upgrade_curve(curve: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of version 2, whose values version 1 held only as words in the note."""
    if "includes_waiting" in curve:
        return curve
    stalled = _VERSION_1_STALLED.search(curve["note"])
    return {
        **curve,
        "includes_waiting": _VERSION_1_WAITING in curve["note"],
        "stalled_size_count": int(stalled[1]) if stalled else 0,
    }
