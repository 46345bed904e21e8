"""Shapes, candidates and curves in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from treering.core.phrases import counted
from treering.core.vocabulary import DEFAULT
from treering.sweeps.schemas import CANDIDATE

TIE = "Tie"
ABOVE_NOISE = "above noise"
PARTLY_ABOVE_NOISE = "partly above noise"
WITHIN_NOISE = "within noise"
ONE_SAMPLE = "one sample"


def candidate_names(candidates: Sequence[Mapping[str, Any]]) -> list[str]:
    """Name each by what sets it apart, so that plain Ring against Tree reads `Ring` and `Tree`."""
    differing = [key for key in CANDIDATE if len({c[key] for c in candidates}) > 1]
    return [_candidate_name(candidate, differing or ["algorithm"]) for candidate in candidates]


def _candidate_name(candidate: Mapping[str, Any], keys: Sequence[str]) -> str:
    parts = [
        counted(candidate[key], "channel") if key == "channels" else candidate[key]
        for key in keys
        if candidate[key] not in (None, DEFAULT)
    ]
    return " / ".join(parts) or DEFAULT


def describe_shape(shape: Mapping[str, Any]) -> str:
    nodes = counted(shape["nodes"], "node")
    extras = ", ".join(filter(None, [shape["dtype"], shape["mode"]]))
    return f"{shape['collective']} over {shape['world_size']} ranks on {nodes} ({extras})"


def describe_curve(curve: Mapping[str, Any]) -> str:
    name = _candidate_name(curve, CANDIDATE)
    return describe_shape(curve) + ("" if name == DEFAULT else f" with {name}")


def describe_origin(row: Mapping[str, Any]) -> str:
    return f"{row['origin']}, {row['backend']} on {row['device']}"
