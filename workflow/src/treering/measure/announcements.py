"""Say what a launch measured with, since gloo on CPUs may stand in where GPUs were expected."""

from collections.abc import Mapping
from typing import Any

from treering.measure.launches import Runner

# Set by `treering run`, which says it once for all launches.
QUIET_VARIABLE = "TREERING_QUIET_LAUNCHES"


def describe_backend(receipt: Mapping[str, Any]) -> str:
    verb = "Simulated" if receipt["backend"] == Runner.FABRIC else "Measured"
    return f"{verb} with {receipt['backend']} on {receipt['device']}."
