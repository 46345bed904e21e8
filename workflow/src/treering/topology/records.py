"""What debug logs say, line by line, before ranks are sorted into communicators."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from treering.core.errors import Problem

Process = tuple[str, int | None]  # Host and pid.


class TreeEntry(NamedTuple):
    parent: int
    children: tuple[int, int, int]


class Route(NamedTuple):
    """The `via` part of a transport line."""

    transport: str  # P2P, SHM, NET or COLLNET.
    network: str | None
    gpu_direct: bool | None
    via: str


class Link(NamedTuple):
    channel: int
    source: int
    target: int
    route: Route
    logged_by_target: bool
    peer_tag: str | None  # The peer's bus id or device index.
    line: int

    @property
    def own_rank(self) -> int:
        return self.target if self.logged_by_target else self.source

    @property
    def peer_rank(self) -> int:
        return self.source if self.logged_by_target else self.target


class Choice(NamedTuple):
    collective: str | None
    logged_bytes: int
    algorithm: str
    protocol: str | None
    channels: int | None
    predicted_time_us: float | None

    @property
    def is_per_rank(self) -> bool:
        """Whether `logged_bytes` is one rank's part, as from 2.24 on, which prints no time."""
        return self.collective in ("all_gather", "reduce_scatter") and not self.predicted_time_us


class ModelCell(NamedTuple):
    collective: str
    algorithm: str
    protocol: str
    latency_us: float
    bandwidth_GBs: float


@dataclass(slots=True, eq=False)
class Member:
    """One rank's view of one communicator."""

    file: str
    line: int
    host: str
    pid: int | None
    rank: int
    own_tag: bool  # Logged by treering's torch runner, not by NCCL.
    world_size: int | None = None
    device: int | None = None
    bus_id: str | None = None
    address: str | None = None
    comm_id: str | None = None
    parent: "Member | None" = None
    color: str | None = None
    node_count: int | None = None
    local_rank: int | None = None
    channels: int | None = None
    started: bool = False
    completed: bool = False
    trees: dict[int, TreeEntry] = field(default_factory=dict)
    broadcast_trees: dict[int, TreeEntry] = field(default_factory=dict)  # Where they differ.
    trees_line: int | None = None
    trees_cut: bool = False
    last_entry_open: bool = False  # Nothing follows it, so it may have lost digits.
    legacy_grammar: bool = False
    ring_orders: dict[int, tuple[list[int], int]] = field(default_factory=dict)  # With the line.
    ring_steps: dict[int, tuple[int, int, int]] = field(
        default_factory=dict
    )  # Before, after, line.
    links: list[Link] = field(default_factory=list)
    model: list[ModelCell] = field(default_factory=list)

    @property
    def process(self) -> Process:
        return self.host, self.pid


@dataclass(slots=True)
class WarningSeen:
    """One NCCL warning, however many processes printed it."""

    message: str
    file: str
    line: int
    count: int = 0
    processes: set[Process] = field(default_factory=set)


@dataclass(slots=True)
class DebugLog:
    members: list[Member] = field(default_factory=list)
    # Lazily connected links and tuning lines do not name their communicator.
    loose_links: list[tuple[str, Link]] = field(default_factory=list)
    choices: Counter[tuple[Member | None, Choice]] = field(default_factory=Counter)
    versions: dict[str, set[str]] = field(default_factory=dict)  # The hosts of each.
    networks: dict[Process, str] = field(default_factory=dict)
    settings: dict[str, set[str]] = field(default_factory=dict)
    warnings: dict[str, WarningSeen] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
