"""The settings of one launch. Their hash names its raw data, so they hold nothing else.

A field added later must default to None: nulls are left out of the hash, and so old data keeps
its name.
"""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from treering.core.files import short_digest

RECEIPT_FILE = "launch.json"
RECEIPT_VERSION = 1
FILL_FILE = "fill.json"  # Names the raw folders that the filling of a workload used.
FILL_VERSION = 1
PERF_FILE = "perf.log"
DEBUG_FILE = "debug.log"
HOPS_FILE = "hops.csv"
OPS_FILE = "ops.json"


@dataclass(frozen=True, kw_only=True, slots=True)
class Launch:
    kind: ClassVar[str]

    world_size: int
    nodes: int
    launcher: str
    backend: str | None = None
    campaign: str | None = None

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def digest(self) -> str:
        return short_digest(self.settings())

    @property
    def files(self) -> list[str]:
        """What it leaves in its folder, besides the receipt."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, slots=True)
class SweepLaunch(Launch):
    kind = "sweeps"

    runner: str
    collective: str
    algorithm: str
    protocol: str
    dtype: str
    sizes: list[int]
    cycles: int
    iterations: int
    warmup: int
    replicate: int
    channels: int | None = None
    env: dict[str, str | None] | None = None
    nccl_tests_dir: str | None = None
    fabric: dict[str, Any] | None = None

    @property
    def files(self) -> list[str]:
        return [PERF_FILE, DEBUG_FILE]

    @property
    def variant(self) -> str | None:
        pairs = sorted((self.env or {}).items())
        return " ".join(f"{name}={value}" for name, value in pairs if value is not None) or None


@dataclass(frozen=True, kw_only=True, slots=True)
class CaptureLaunch(Launch):
    kind = "traces"

    steps: int
    warmup: int
    model: dict[str, Any]

    @property
    def files(self) -> list[str]:
        return [f"rank{rank}.json.gz" for rank in range(self.world_size)]


@dataclass(frozen=True, kw_only=True, slots=True)
class HopsLaunch(Launch):
    kind = "hops"

    sizes: list[int]
    paths: list[str]
    all_pairs: bool
    iterations: int

    @property
    def files(self) -> list[str]:
        return [HOPS_FILE]


@dataclass(frozen=True, kw_only=True, slots=True)
class OpsLaunch(Launch):
    """Time single ops, each given by its target and by arguments with their tensors spelt out."""

    kind = "ops"

    device: str
    ops: list[dict[str, Any]]

    @property
    def files(self) -> list[str]:
        return [OPS_FILE]


LAUNCH_TYPES: dict[str, type[Launch]] = {
    each.kind: each for each in (SweepLaunch, CaptureLaunch, HopsLaunch, OpsLaunch)
}
