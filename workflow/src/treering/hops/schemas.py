"""The tables of the hops stage. docs/hops.md explains every column."""

from treering.core.tables import FLOAT, INT, OPTIONAL_INT, TEXT, ColumnType, Table

_PROVENANCE: dict[str, ColumnType] = {"backend": TEXT, "device": TEXT, "origin": TEXT}
_PAIR: dict[str, ColumnType] = {
    "hop": TEXT,
    "source": INT,
    "target": INT,
    "source_host": TEXT,
    "target_host": TEXT,
    "path": TEXT,
}

# What a launch measures. The three times are the quartiles of its messages.
TIMINGS = Table(
    "hop_timings", **_PAIR, size_bytes=INT, low_ns=FLOAT, median_ns=FLOAT, high_ns=FLOAT
)
SUMMARY = Table(
    "hop_summary",
    hop=TEXT,
    label=TEXT,
    size_bytes=INT,
    path=TEXT,
    total_ns=FLOAT,
    stall_ns=FLOAT,
    messages=INT,
    **_PROVENANCE,
)
FITS = Table(
    "hop_fits",
    hop=TEXT,
    label=TEXT,
    path=TEXT,
    latency_ns=FLOAT,
    bandwidth_GBs=FLOAT,
    crossover_bytes=OPTIONAL_INT,
    **_PROVENANCE,
)
PAIRS = Table("hop_pairs", **_PAIR, latency_ns=FLOAT, bandwidth_GBs=FLOAT)
SLOW_LINKS = Table("slow_links", **_PAIR, sizes=TEXT, slowdown_percent=FLOAT)
