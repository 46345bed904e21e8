"""One run of nccl-tests as its output describes it, whichever format that had."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from treering.core.phrases import counted


class Half(NamedTuple):
    """The out-of-place or the in-place half of a row."""

    time_us: float
    algbw_GBs: float
    busbw_GBs: float
    check: float | None  # Wrong elements, or in old layouts the largest rounding error.


class Row(NamedTuple):
    line: int | None
    size_bytes: int
    elements: int
    dtype: str
    redop: str | None
    root: int | None
    out_of_place: Half | None
    in_place: Half | None
    channels_used: int | None = None

    @property
    def half(self) -> Half:
        """The half that statistics use: out of place, unless only the other was run."""
        half = self.out_of_place or self.in_place
        assert half is not None
        return half


class Device(NamedTuple):
    rank: int
    group: int
    host: str
    name: str


@dataclass(slots=True)
class Layout:
    """What a table's header says about its rows."""

    has_redop: bool = True
    has_root: bool = True
    counts_wrong: bool = True
    cells_per_half: int = 4
    time_unit_us: float = 1.0
    cpu_time: bool = False
    in_place_only: bool = False
    names_channels: bool = False


@dataclass(slots=True)
class Run:
    line: int | None
    printed_collective: str | None = None
    mentioned_collectives: set[str] = field(default_factory=set)  # In echoed commands.
    backend: str = "nccl"
    simulated: bool = False
    benchmark_version: str | None = None
    library_version: str | None = None
    devices: list[Device] = field(default_factory=list)
    torn_device_line: int | None = None
    cores: int | None = None
    layout: Layout | None = None
    rows: list[Row] = field(default_factory=list)
    unreadable_rows: list[tuple[int | None, str]] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)  # NCCL_ALGO and its like.
    mentioned_settings: dict[str, str] = field(default_factory=dict)  # Echoed, so perhaps unused.
    channels_used: int | None = None
    blocking: bool = False
    graph_launches: int = 0
    aggregated: int = 1
    reduced_max_bytes: int | None = None
    footers: int = 0
    out_of_bounds: int = 0
    failure: tuple[int | None, str] | None = None
    last_warning: str | None = None

    @property
    def complete(self) -> bool:
        return self.footers > 0

    @property
    def groups(self) -> int:
        return len({device.group for device in self.devices})

    @property
    def members(self) -> list[Device]:
        """The communicator that the table describes: with NCCL_TESTS_SPLIT, rank 0's."""
        return [device for device in self.devices if device.group == self.devices[0].group]

    @property
    def world_size(self) -> int | None:
        return len(self.members) or None

    @property
    def nodes(self) -> int | None:
        return len({device.host for device in self.members}) or None

    @property
    def hosts(self) -> list[str]:
        return sorted({device.host for device in self.devices})

    @property
    def device_name(self) -> str:
        return " + ".join(sorted({device.name for device in self.devices} - {""})) or "unknown"

    @property
    def copies(self) -> int:
        """How many programs printed into this run at once."""
        listings = Counter((device.group, device.rank) for device in self.devices)
        return max(1, self.footers, *listings.values())

    def cycles(self) -> list[int]:
        """For each row, how often its point came before."""
        seen: Counter[tuple[object, ...]] = Counter()
        cycles = []
        for row in self.rows:
            point = (row.dtype, row.redop, row.root, row.size_bytes)
            cycles.append(seen[point])
            seen[point] += 1
        return cycles

    def wrong(self, half: Half | None) -> float | None:
        return half.check if half and self.layout and self.layout.counts_wrong else None

    def defect(self) -> tuple[int | None, str] | None:
        """The line and the reason, if nothing of this run may enter a statistic."""
        if self.copies > 1:
            return self.line, (
                f"{self.copies} interleaved copies of the benchmark share this output, each a job "
                "of its own; this happens when mpirun starts a build made without MPI=1"
            )
        if self.failure and not self.complete:
            line, message = self.failure
            warning = f" (NCCL WARN {self.last_warning})" if self.last_warning else ""
            return line, f"the run failed: {message}{warning}"
        wrong = [r for r in self.rows if self.wrong(r.out_of_place) or self.wrong(r.in_place)]
        if wrong or self.out_of_bounds:
            checks = counted(self.out_of_bounds or len(wrong), "check")
            return (wrong[0].line if wrong else self.line), f"wrong values: {checks} failed"
        if not self.complete:
            rows = counted(len(self.rows), "row")
            return self.line, f"the run is unfinished: it stops after {rows}, with no footer"
        if not self.rows:
            return self.line, "the run has no readable row"
        if self.layout and self.layout.cpu_time:
            return self.line, "its times are host enqueue times (-C 1); run it without -C"
        return self._device_list_defect()

    def _device_list_defect(self) -> tuple[int | None, str] | None:
        ranks = sorted(device.rank for device in self.devices)
        if ranks and self.torn_device_line:
            return self.torn_device_line, "a line of the device list is torn, so a rank is missing"
        if self.groups == 1 and ranks != list(range(len(ranks))):
            return self.line, f"the device list is cut: {len(ranks)} ranks, up to rank {ranks[-1]}"
        if self.world_size == 1:
            return self.line, "the run has one rank, so nothing was communicated"
        return None


# The NCCL variables that decide which candidate a run measured.
SETTING_NAMES = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")
