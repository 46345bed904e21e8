"""The tables of the sweeps stage, and the words in them. docs/sweeps.md explains every column.

- A *scenario* is the work that is timed and where: one collective, world size, dtype and so on.
  Times are compared only within a scenario.
- A *candidate* is one way to do that work, such as an algorithm or a protocol.
- A *curve* is one candidate in one scenario, over all message sizes.
- A *point* is a curve at one size, and a *sample* is one timing of a point.
- A run's *peers* are the other runs of its curve.
- A *setting* is a candidate, taken over all scenarios.
"""

from enum import StrEnum

import pyarrow as pa

from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, ColumnType, Migration, Table

# The columns that identify each of them.
SCENARIO = ("collective", "world_size", "nodes", "dtype", "mode", "backend", "device", "origin")
CANDIDATE = ("algorithm", "protocol", "channels", "variant")
CURVE = (*SCENARIO, *CANDIDATE)
# `treering compare` pairs curves by these, so that it can compare two machines.
MATCHED_ON = tuple(column for column in CURVE if column not in ("backend", "device", "origin"))

TIE = "Tie"  # Stands in the column `winner` where no candidate leads by enough.


class Evidence(StrEnum):
    """How well the samples support a win."""

    ABOVE_NOISE = "above noise"
    PARTLY_ABOVE_NOISE = "partly above noise"  # Only for a range of sizes.
    WITHIN_NOISE = "within noise"
    ONE_SAMPLE = "one sample"  # So the noise is unknown.


class SizeBand(StrEnum):
    """The sizes at which a run was slow."""

    SMALL = "small"
    LARGE = "large"


class Outcome(StrEnum):
    """How a run ended."""

    FINISHED = "finished"
    FAILED = "failed"
    WRONG_VALUES = "wrong_values"
    UNFINISHED = "unfinished"  # Its log stops early, and does not show whether the run did.
    UNUSABLE = "unusable"  # The log is at fault, not the cluster.


class Speed(StrEnum):
    """How a run compares with its peers."""

    NORMAL = "normal"
    OUTLIER = "outlier"  # A little slower, or slower only at small sizes.
    SLOW = "slow"  # Slow enough at large sizes to be a fault.


class Cause(StrEnum):
    """What explains a run that is not normal."""

    HOST = "host"
    GROUPS = "groups"
    UNKNOWN = "unknown"


class Advice(StrEnum):
    """What to do with a host."""

    DRAIN = "drain"
    RUN_AGAIN = "run_again"
    KEEP = "keep"


class PairStatus(StrEnum):
    """The worst that happened to a pair of hosts in one test."""

    WRONG_VALUES = "wrong_values"
    FAILED = "failed"
    SLOW = "slow"
    SLOW_HOST = "slow_host"
    BETWEEN_GROUPS = "between_groups"
    OK = "ok"
    NOT_JUDGED = "not_judged"  # It finished, but has no peers.


class Standing(StrEnum):
    """Where a setting stands among the others."""

    BEST = "best"
    TIED = "tied"
    SLOWER = "slower"
    DISQUALIFIED = "disqualified"
    NOT_COMPARED = "not_compared"


class Change(StrEnum):
    """What happened to the time of a point between two sweeps."""

    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    UNCHANGED = "unchanged"
    UNCERTAIN = "uncertain"  # It changed by more than the threshold, but that may be noise.


def _add_suspects_hosts(stored: pa.Table) -> pa.Table:
    """Format version 1 had only `host`, which joins several names with "or"."""
    hosts = [host.replace(" or ", " ") for host in stored["host"].to_pylist()]
    return stored.append_column("hosts", pa.array(hosts, pa.string()))


# Groups of columns that several tables share.
_CURVE_START: dict[str, ColumnType] = {
    "collective": TEXT,
    "world_size": INT,
    "nodes": INT,
    "algorithm": TEXT,
    "protocol": TEXT,
    "channels": OPTIONAL_INT,
    "dtype": TEXT,
}
_CANDIDATE: dict[str, ColumnType] = {
    "algorithm": TEXT,
    "protocol": TEXT,
    "channels": OPTIONAL_INT,
    "variant": TEXT,
}
_PROVENANCE: dict[str, ColumnType] = {"mode": TEXT, "backend": TEXT, "device": TEXT, "origin": TEXT}
_SCENARIO_END: dict[str, ColumnType] = {"nodes": INT, "dtype": TEXT, **_PROVENANCE}
_ROW: dict[str, ColumnType] = {
    "size_bytes": INT,
    "cycle": INT,
    "time_us": FLOAT,
    "algbw_GBs": FLOAT,
    "busbw_GBs": FLOAT,
    "wrong": FLOAT,
    "in_place_time_us": FLOAT,
    "in_place_algbw_GBs": FLOAT,
    "in_place_busbw_GBs": FLOAT,
    "in_place_wrong": FLOAT,
    "count": INT,
    "redop": TEXT,
    "root": OPTIONAL_INT,
    "line": OPTIONAL_INT,
}

PERF_ROWS = Table(
    "perf_rows",
    run=INT,
    run_complete=BOOL,
    collective=TEXT,
    world_size=OPTIONAL_INT,
    nodes=OPTIONAL_INT,
    dtype=TEXT,
    **_ROW,
    run_problem=TEXT,
)
MEASUREMENTS = Table(
    "measurements",
    **_CURVE_START,
    **_ROW,
    file=TEXT,
    run=INT,
    launch=INT,
    hosts=TEXT,
    channels_used=OPTIONAL_INT,
    variant=TEXT,
    **_PROVENANCE,
)
RUNS = Table(
    "runs",
    file=TEXT,
    run=INT,
    line=OPTIONAL_INT,
    collective=TEXT,
    world_size=OPTIONAL_INT,
    nodes=OPTIONAL_INT,
    rows=INT,
    complete=BOOL,
    used=BOOL,
    problem=TEXT,
    hosts=TEXT,
    cores=OPTIONAL_INT,
    library_version=TEXT,
    benchmark_version=TEXT,
    outcome=TEXT,
    error=TEXT,
    launch=OPTIONAL_INT,
    cluster=TEXT,
    variables=TEXT,
    folder=TEXT,
    **_CANDIDATE,
)
SCORES = Table(
    "run_scores",
    **_CURVE_START,
    file=TEXT,
    run=INT,
    line=OPTIONAL_INT,
    launch=INT,
    hosts=TEXT,
    peers=INT,
    size_bytes=INT,
    busbw_GBs=FLOAT,
    best_busbw_GBs=FLOAT,
    slowdown_percent=FLOAT,
    small_slowdown_percent=FLOAT,
    speed=TEXT,
    sizes=TEXT,
    cause=TEXT,
    variant=TEXT,
    **_PROVENANCE,
)
HOSTS = Table(
    "sweep_hosts",
    host=TEXT,
    advice=TEXT,
    group=OPTIONAL_INT,
    runs=INT,
    slow_runs=INT,
    failed_runs=INT,
    wrong_runs=INT,
    slowdown_percent=FLOAT,
    is_slow=BOOL,
    causes_failures=BOOL,
    causes_wrong_values=BOOL,
)
PAIRS = Table(
    "pairs",
    host_a=TEXT,
    host_b=TEXT,
    collective=TEXT,
    world_size=OPTIONAL_INT,
    status=TEXT,
    run_again=BOOL,
    size_bytes=OPTIONAL_INT,
    busbw_GBs=FLOAT,
    best_busbw_GBs=FLOAT,
    slowdown_percent=FLOAT,
    file=TEXT,
    dtype=TEXT,
    **_CANDIDATE,
    **_PROVENANCE,
)
SETTINGS = Table(
    "settings",
    setting=TEXT,
    rank=OPTIONAL_INT,
    standing=TEXT,
    time_over_best=FLOAT,
    slowdown_percent=FLOAT,
    points=INT,
    runs=INT,
    failed_runs=INT,
    wrong_runs=INT,
    **_CANDIDATE,
)
SUMMARY = Table(
    "sweep_summary",
    **_CURVE_START,
    size_bytes=INT,
    samples=INT,
    median_time_us=FLOAT,
    p95_time_us=FLOAT,
    cycle_cv_percent=FLOAT,
    median_algbw_GBs=FLOAT,
    median_busbw_GBs=FLOAT,
    min_time_us=FLOAT,
    peak_busbw_GBs=FLOAT,
    p95_time_busbw_GBs=FLOAT,
    median_in_place_time_us=FLOAT,
    launches=INT,
    channels_used=OPTIONAL_INT,
    variant=TEXT,
    **_PROVENANCE,
)
WINNERS = Table(
    "winners",
    collective=TEXT,
    world_size=INT,
    size_bytes=INT,
    winner=TEXT,
    fastest=TEXT,
    runner_up=TEXT,
    candidates=INT,
    margin_percent=FLOAT,
    margin_low_percent=FLOAT,
    margin_high_percent=FLOAT,
    evidence=TEXT,
    samples=INT,
    launches=INT,
    **_SCENARIO_END,
)
WINNER_SEGMENTS = Table(
    "winner_segments",
    collective=TEXT,
    world_size=INT,
    winner=TEXT,
    start_bytes=INT,
    end_bytes=INT,
    points=INT,
    median_winner_margin_percent=FLOAT,
    max_winner_margin_percent=FLOAT,
    evidence=TEXT,
    points_above_noise=INT,
    min_samples=INT,
    **_SCENARIO_END,
)
CURVES = Table(
    "curves",
    **_CURVE_START,
    points=INT,
    base_latency_us=FLOAT,
    peak_busbw_GBs=FLOAT,
    peak_size_bytes=INT,
    saturated=BOOL,
    half_bandwidth_bytes=OPTIONAL_INT,
    dips=INT,
    variant=TEXT,
    **_PROVENANCE,
    allowed_busbw_GBs=FLOAT,
    percent_of_allowed=FLOAT,
)
DIPS = Table(
    "dips",
    **_CURVE_START,
    size_bytes=INT,
    better_size_bytes=INT,
    drop_percent=FLOAT,
    samples=INT,
    variant=TEXT,
    **_PROVENANCE,
)
OUTLIERS = Table(
    "outliers",
    **_CURVE_START,
    file=TEXT,
    run=INT,
    hosts=TEXT,
    sizes=TEXT,
    slowdown_percent=FLOAT,
    peers=INT,
    variant=TEXT,
    **_PROVENANCE,
)
SUSPECT_HOSTS = Table(
    "suspect_hosts",
    [Migration(adds="hosts", upgrade=_add_suspects_hosts)],
    host=TEXT,
    slow_runs=INT,
    runs=INT,
    slowdown_percent=FLOAT,
    hosts=TEXT,
)
CHANGES = Table(
    "changes",
    **_CURVE_START,
    size_bytes=INT,
    old_time_us=FLOAT,
    new_time_us=FLOAT,
    change_percent=FLOAT,
    change_low_percent=FLOAT,
    change_high_percent=FLOAT,
    verdict=TEXT,
    variant=TEXT,
    mode=TEXT,
)
