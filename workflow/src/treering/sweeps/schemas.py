"""The tables of the sweep stage. docs/sweeps.md explains every column."""

from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, ColumnType, Table

# Times are compared only within one shape, and what is compared are its candidates.
SHAPE = ("collective", "world_size", "nodes", "dtype", "mode", "backend", "device", "origin")
CANDIDATE = ("algorithm", "protocol", "channels", "variant")
CURVE = (*SHAPE, *CANDIDATE)

_CURVE_START: dict[str, ColumnType] = {
    "collective": TEXT,
    "world_size": INT,
    "nodes": INT,
    "algorithm": TEXT,
    "protocol": TEXT,
    "channels": OPTIONAL_INT,
    "dtype": TEXT,
}
_PROVENANCE: dict[str, ColumnType] = {"mode": TEXT, "backend": TEXT, "device": TEXT, "origin": TEXT}
_SHAPE_END: dict[str, ColumnType] = {"nodes": INT, "dtype": TEXT, **_PROVENANCE}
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
    **_SHAPE_END,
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
    **_SHAPE_END,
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
SUSPECT_HOSTS = Table("suspect_hosts", host=TEXT, slow_runs=INT, runs=INT, slowdown_percent=FLOAT)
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

REGRESSION = "regression"
IMPROVEMENT = "improvement"
UNCHANGED = "unchanged"
UNCERTAIN = "uncertain"
# Comparing two machines, or a measurement with an imported log, is what `compare` is for.
MATCHED_ON = tuple(key for key in CURVE if key not in ("backend", "device", "origin"))
