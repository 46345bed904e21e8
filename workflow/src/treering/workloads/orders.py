"""What PyTorch's overlap scheduler says of a graph, and plans.json, which stores that.

The scheduler reorders nodes so that collectives run while other nodes compute. It needs torch,
so it runs in a job of its own, and the rest of the stage reads its results from this file.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from treering.core.errors import StrPath
from treering.core.files import read_json, write_json

_FORMAT_VERSION = 1


class Order(StrEnum):
    """The orders in which a graph's nodes are replayed."""

    ORIGINAL = "original"  # As the graph has them.
    ANALYTICAL = "analytical"  # Scheduled with PyTorch's own estimates.
    TREERING = "treering"  # Scheduled with the workload's estimator.


class SchedulerResult(NamedTuple):
    """The result for one graph."""

    analytical_us: dict[str, float]
    """PyTorch's own estimate for each node, by its name."""
    orders: dict[Order, list[str]]
    """The names of the nodes in each order. Only the original, if the ranks' graphs differ."""


def write_scheduler_results(steps: Iterable[Iterable[SchedulerResult]], path: StrPath) -> None:
    """Store a result for each graph of the step, at each world size."""
    document = {"plans": [[result._asdict() for result in step] for step in steps]}
    write_json(document, path, version=_FORMAT_VERSION, indent=None)


def read_scheduler_results(path: StrPath) -> list[list[SchedulerResult]]:
    steps = read_json(path, version=_FORMAT_VERSION)["plans"]
    return [[_from_json(stored) for stored in step] for step in steps]


def _from_json(stored: Mapping[str, Any]) -> SchedulerResult:
    orders = {Order(order): names for order, names in stored["orders"].items()}
    return SchedulerResult(stored["analytical_us"], orders)
