"""An answer of an estimator."""

from dataclasses import dataclass

MEASURED = "measured"
INTERPOLATED = "interpolated"
EXTRAPOLATED = "extrapolated"
SCALED = "scaled"
FITTED = "fitted"
FREE = "free"


@dataclass(frozen=True, slots=True)
class Estimate:
    """A time, a 90% interval around it, and where it came from.

    `source` is for people. `basis` is one word of it for programs: measured, interpolated,
    extrapolated (beyond the measured sizes), scaled (from other groups), fitted (from other
    shapes) or free.
    """

    time_us: float
    low_us: float
    high_us: float
    source: str
    basis: str
