"""The few constants that were fitted to published runs. `treering.steps.fit` writes their file."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from treering.config.runs import Framework

CONSTANTS_FILE = Path(__file__).with_name("constants.json")
# Its key for the constants that all frameworks share.
SHARED = "shared"


@dataclass(frozen=True, kw_only=True, slots=True)
class Constants:
    # The same for all frameworks.
    sustained_share: float
    """The share of its peak that the power limit leaves to matmuls, on a GPU of 1 PFLOP/s."""
    sustained_decline: float
    """That share falls as the peak rises, with this exponent."""
    fp8_share: float
    """The share of its peak that an fp8 matmul sustains, against that of a bf16 one."""
    power_exponent: float
    """How the sustained rate grows with the board's power limit."""
    amd_share: float
    """What AMD's GPUs sustain, against NVIDIA's of the same peak."""
    overlap_cost: float
    """The share of its speed that compute loses beside a data-parallel collective."""
    straggling: float
    """The share by which the slowest rank delays a step, for each doubling of the GPUs."""

    # For each framework.
    attention_share: float
    """The share of the peak that its attention kernel reaches, on a GPU of 1 PFLOP/s."""
    attention_decline: float
    """That share falls as the peak rises, with this exponent."""
    memory_traffic: float
    """The bytes that its memory-bound kernels move, against the count in `traffic`."""
    fp8_traffic: float
    """The same for its casts to fp8."""
    launch_us: float
    """The host's time for each kernel."""
    collective_slowdown: float
    """A collective's time within a step, against that in a benchmark."""
    hidden_share: float
    """How much of a tensor- or context-parallel collective its overlap can hide."""
    pipeline_host_slowdown: float
    """The host's extra time for each tensor-parallel rank, while a pipeline crosses nodes."""
    activation_memory: float
    """The memory that activations take with the allocator's waste, against their bytes."""
    scatter: float
    """The standard deviation of log times that the model leaves unexplained within a study."""


@cache
def shipped_constants(framework: Framework) -> Constants:
    # Code of which nothing is known is most likely built as torchtitan is.
    fitted_as = Framework.TORCHTITAN if framework == Framework.PYTORCH else framework
    return Constants(**stored_constants()[SHARED], **stored_constants()[fitted_as])


def fitted_gpus() -> list[str]:
    """The GPUs that the published runs were on."""
    return list(stored_constants()["gpus"])


@cache
def stored_constants() -> dict[str, Any]:
    return dict(json.loads(CONSTANTS_FILE.read_text("utf-8")))
