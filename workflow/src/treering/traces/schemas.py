"""The tables of the trace stage. docs/traces.md explains every column."""

from enum import StrEnum

from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, Table

INFO_VERSION = 1  # The format of ingested.json.


class TimeKind(StrEnum):
    """Whose time a trace shows. One without kernels has only the CPU's."""

    DEVICE = "device"
    CPU = "cpu"


EVENTS = Table(
    "events",
    trace=TEXT,
    event=INT,
    category=TEXT,
    name=TEXT,
    pid=TEXT,
    tid=TEXT,
    start_us=FLOAT,
    duration_us=FLOAT,
)
OPS = Table(
    "ops",
    trace=TEXT,
    rank=OPTIONAL_INT,
    event=INT,
    parent_event=OPTIONAL_INT,
    name=TEXT,
    step=OPTIONAL_INT,
    time_kind=TEXT,
    own_time_us=FLOAT,
    inclusive_time_us=FLOAT,
    communication_us=FLOAT,
    kernels=INT,
    start_us=FLOAT,
    cpu_us=FLOAT,
    shapes=TEXT,
    strides=TEXT,
    dtypes=TEXT,
    scalars=TEXT,
)
KERNELS = Table(
    "kernels",
    trace=TEXT,
    rank=OPTIONAL_INT,
    event=INT,
    category=TEXT,
    name=TEXT,
    device=TEXT,
    stream=TEXT,
    start_us=FLOAT,
    duration_us=FLOAT,
    step=OPTIONAL_INT,
    is_communication=BOOL,
    launch_event=OPTIONAL_INT,
    op_event=OPTIONAL_INT,
    link=TEXT,
)
COLLECTIVES = Table(
    "trace_collectives",
    collective=TEXT,
    size_bytes=OPTIONAL_INT,
    duration_us=FLOAT,
    trace=TEXT,
    rank=OPTIONAL_INT,
    event=INT,
    step=OPTIONAL_INT,
    start_ns=INT,
    issued_ns=INT,
    time_kind=TEXT,
    backend=TEXT,
    dtype=TEXT,
    in_bytes=OPTIONAL_INT,
    out_bytes=OPTIONAL_INT,
    group=TEXT,
    group_size=OPTIONAL_INT,
    group_name=TEXT,
    group_source=TEXT,
    direction=TEXT,
    peer=OPTIONAL_INT,
    sequence=OPTIONAL_INT,
    coalesced=INT,
    launched=BOOL,
    described_by=TEXT,
)
TRACES = Table(
    "traces",
    trace=TEXT,
    rank=OPTIONAL_INT,
    world_size=OPTIONAL_INT,
    backend=TEXT,
    device=TEXT,
    origin=TEXT,
    time_kind=TEXT,
    host_only=BOOL,
    host_digest=TEXT,
    truncated=BOOL,
    total_events=INT,
    mended_events=INT,  # Events that were repaired.
    skipped_events=INT,
    ops=INT,
    ops_with_shapes=INT,
    kernels=INT,
    collectives=INT,
    sized_collectives=INT,
    kernel_time_us=FLOAT,
    linked_us=FLOAT,
    no_shapes_us=FLOAT,
    graph_replay_us=FLOAT,
    no_op_us=FLOAT,
    no_launch_us=FLOAT,
    base_time_ns=INT,
)
INSTANCES = Table(
    "instances",
    instance=INT,
    collective=TEXT,
    size_bytes=OPTIONAL_INT,
    dtype=TEXT,
    group=TEXT,
    group_size=OPTIONAL_INT,
    group_name=TEXT,
    group_source=TEXT,
    step=OPTIONAL_INT,
    ranks=INT,
    complete=BOOL,
    even=BOOL,
    transfer_us=FLOAT,
    median_duration_us=FLOAT,
    max_wait_us=FLOAT,
    total_wait_us=FLOAT,
    last_rank=INT,
    end_spread_us=FLOAT,
    busbw_GBs=FLOAT,
    matched_by=TEXT,
    time_kind=TEXT,
    backend=TEXT,
)
ARRIVALS = Table(
    "arrivals", instance=INT, trace=TEXT, rank=INT, event=INT, duration_us=FLOAT, wait_us=FLOAT
)
WAITS = Table(
    "waits",
    rank=INT,
    instances=INT,
    transfer_us=FLOAT,
    wait_us=FLOAT,
    times_last=INT,
    caused_wait_us=FLOAT,
)
STEPS = Table(
    "steps",
    trace=TEXT,
    rank=OPTIONAL_INT,
    device=TEXT,
    step=OPTIONAL_INT,
    time_kind=TEXT,
    span_us=FLOAT,
    compute_us=FLOAT,
    overlapped_communication_us=FLOAT,
    exposed_communication_us=FLOAT,
    copy_us=FLOAT,
    idle_us=FLOAT,
    compute_sum_us=FLOAT,
    communication_sum_us=FLOAT,
)
TOP_OPS = Table(
    "top_ops", name=TEXT, time_kind=TEXT, calls=INT, own_time_us=FLOAT, share_percent=FLOAT
)
