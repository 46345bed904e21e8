"""The tables of the topology stage. docs/topology.md explains every column."""

from enum import StrEnum

from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_BOOL, OPTIONAL_INT, TEXT, Table


class Status(StrEnum):
    """What the log says about a communicator, a tree or a ring."""

    VALID = "valid"  # Every rank is logged, and they all agree.
    INCOMPLETE = "incomplete"  # Some ranks are missing, and the others agree.
    AMBIGUOUS = "ambiguous"  # The log does not say which ranks belong together.
    INVALID = "invalid"  # Ranks of one communicator contradict each other.


class DoubleTreeHalf(StrEnum):
    """Which half of NCCL's double binary tree a channel's tree follows between nodes."""

    FIRST = "0"
    SECOND = "1"
    NEITHER = "neither"


COMMUNICATORS = Table(
    "communicators",
    communicator=INT,
    world_size=INT,
    nodes=INT,
    status=TEXT,
    ranks_logged=INT,
    ranks_with_trees=INT,
    hosts=INT,
    channels=OPTIONAL_INT,
    tree_channels=INT,
    trees_truncated=BOOL,
    comm_id=TEXT,
    grouped_by=TEXT,
    library=TEXT,
    origin=TEXT,
    detail=TEXT,
)
RANKS = Table(
    "ranks",
    communicator=INT,
    rank=INT,
    host=TEXT,
    node=OPTIONAL_INT,
    pid=OPTIONAL_INT,
    device=OPTIONAL_INT,
    bus_id=TEXT,
    initialised=BOOL,
    file=TEXT,
    line=INT,
)
TREES = Table(
    "active_trees",
    communicator=INT,
    channel=INT,
    rank=INT,
    parent=INT,
    child0=INT,
    child1=INT,
    child2=INT,
    depth=OPTIONAL_INT,
    host=TEXT,
    node=OPTIONAL_INT,
    crosses_nodes=OPTIONAL_BOOL,
    transport=TEXT,
    line=INT,
)
CHANNELS = Table(
    "active_tree_summary",
    communicator=INT,
    channel=INT,
    root=OPTIONAL_INT,
    max_depth=OPTIONAL_INT,
    max_out_degree=INT,
    edges=INT,
    is_chain=OPTIONAL_BOOL,
    chain_order=TEXT,
    cross_node_edges=OPTIONAL_INT,
    double_tree=TEXT,
    same_as_channel=INT,
    status=TEXT,
    detail=TEXT,
)
RINGS = Table(
    "rings",
    communicator=INT,
    channel=INT,
    position=OPTIONAL_INT,
    rank=INT,
    next_rank=OPTIONAL_INT,
    host=TEXT,
    node=OPTIONAL_INT,
    transport=TEXT,
    status=TEXT,
)
LINKS = Table(
    "links",
    communicator=OPTIONAL_INT,
    channel=INT,
    source_rank=INT,
    target_rank=INT,
    transport=TEXT,
    network=TEXT,
    gpu_direct=OPTIONAL_BOOL,
    via=TEXT,
    logged_by_rank=INT,
    logged_by_host=TEXT,
    line=INT,
)
HOSTS = Table(
    "topology_hosts",
    host=TEXT,
    nics=OPTIONAL_INT,
    link_layer=TEXT,
    gpu_direct=OPTIONAL_BOOL,
    plugin=TEXT,
    library=TEXT,
    libfabric=TEXT,
    cuda_driver=TEXT,
    network=TEXT,
    nic_names=TEXT,
    nics_used=TEXT,
    slowest_nic_gbps=FLOAT,
    addresses=TEXT,
    processes=INT,
)
WARNINGS = Table(
    "nccl_warnings",
    level=TEXT,
    warning=TEXT,
    count=INT,
    kind=TEXT,
    effect=TEXT,
    hosts=TEXT,
    peers=TEXT,
    file=TEXT,
    line=INT,
)
TUNING_CHOICES = Table(
    "tuning_choices",
    communicator=OPTIONAL_INT,
    collective=TEXT,
    size_bytes=OPTIONAL_INT,
    logged_bytes=INT,
    algorithm=TEXT,
    protocol=TEXT,
    channels=OPTIONAL_INT,
    predicted_time_us=FLOAT,
    calls=INT,
)
TUNING_MODEL = Table(
    "tuning_model",
    communicator=INT,
    collective=TEXT,
    algorithm=TEXT,
    protocol=TEXT,
    latency_us=FLOAT,
    bandwidth_GBs=FLOAT,
)
DOUBLE_TREE = Table(
    "double_binary_tree",
    rank=INT,
    t0_up=INT,
    t0_down0=INT,
    t0_down1=INT,
    t1_up=INT,
    t1_down0=INT,
    t1_down1=INT,
)
DTREE_SUMMARY = Table(
    "dtree_summary",
    nodes=INT,
    construction=TEXT,
    t0_root=INT,
    t1_root=INT,
    t0_depth=INT,
    t1_depth=INT,
    t0_internal_nodes=TEXT,
    t1_internal_nodes=TEXT,
    internal_overlap=TEXT,
    internal_overlap_count=INT,
)
