"""What collective curves look like, as a handful of fitted constants.

A curve is a latency, two soft steps where NCCL changes protocol, and a bandwidth term:

    time = latency × (1 + step1 × s / (s + at1) + step2 × s² / (s² + at2²) + bus_factor × s / knee)

Its shape is the logarithms of (latency, knee, step1, at1, step2, at2). prior.json holds a few
typical shapes for each collective, and how they shift with the world size; prior_fit.py fits them.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PRIOR_FILE = Path(__file__).with_name("prior.json")
LATENCY, KNEE = 0, 1
FITTED_WORLDS = (2, 4, 8)
_STAND_INS = {"send_recv": "all_to_all", "gather": "all_to_all", "scatter": "all_to_all"}
# Past one node their latency grows with the depth of a tree, not the length of a ring.
_LOGARITHMIC = ("all_reduce", "all_to_all")


@dataclass(frozen=True, slots=True, eq=False)
class Prior:
    shapes: dict[str, list[list[float]]]  # At world size 4, one for each kind of system.
    weights: dict[str, list[float]]
    shifts: dict[str, list[list[float]]]  # One for each of FITTED_WORLDS.

    def family(self, collective: str) -> str:
        """The fitted collective that stands in for this one."""
        return collective if collective in self.shapes else _STAND_INS.get(collective, "all_gather")

    def shift(self, collective: str, world_size: int) -> list[float]:
        family = self.family(collective)
        shifts = self.shifts[family]
        if collective == "send_recv":
            return shifts[0]
        if world_size <= FITTED_WORLDS[-1]:
            position = math.log2(max(world_size, 2)) - 1
            low = min(int(position), 1)
            pairs = zip(shifts[low], shifts[low + 1], strict=True)
            return [a + (position - low) * (b - a) for a, b in pairs]
        last_doubling = max(0.05, 1 - math.exp(shifts[1][LATENCY] - shifts[2][LATENCY]))
        steps = math.log2(world_size / 8) if family in _LOGARITHMIC else (world_size - 8) / 4
        growth = math.log1p(last_doubling * steps)
        # The knee is latency times bandwidth, so it moves along.
        return [v + growth * (index in (LATENCY, KNEE)) for index, v in enumerate(shifts[2])]


@cache
def shipped_prior() -> Prior:
    document = json.loads(PRIOR_FILE.read_text())
    return Prior(document["shapes"], document["weights"], document["shifts"])


def log_time(shape: list[float], size_bytes: float, bus_factor: float) -> float:
    latency, knee, step1, at1, step2, at2 = map(math.exp, shape)
    steps = step1 * size_bytes / (size_bytes + at1) + step2 / (1 + (at2 / size_bytes) ** 2)
    return math.log(latency * (1 + steps + bus_factor * size_bytes / knee))
