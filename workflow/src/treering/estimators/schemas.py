"""The tables of an estimator. docs/estimators.md explains every column."""

from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, Table

ESTIMATOR_FILE = "estimator.json"
ESTIMATOR_VERSION = 1

COLLECTIVE_POINTS = Table(
    "estimator_collectives",
    collective=TEXT,
    world_size=INT,
    nodes=OPTIONAL_INT,
    size_bytes=INT,
    time_us=FLOAT,
    samples=INT,
    scatter_percent=FLOAT,
    group=TEXT,
    includes_waiting=BOOL,
    algorithm=TEXT,
    source=TEXT,
    backend=TEXT,
    device=TEXT,
    origin=TEXT,
)
OP_POINTS = Table(
    "estimator_ops",
    name=TEXT,
    shapes=TEXT,
    strides=TEXT,
    dtypes=TEXT,
    options=TEXT,
    scalars=TEXT,
    time_us=FLOAT,
    low_us=FLOAT,
    high_us=FLOAT,
    samples=INT,
    time_kind=TEXT,
    source=TEXT,
    device=TEXT,
    origin=TEXT,
)
VALIDATION = Table(
    "validation",
    kind=TEXT,
    name=TEXT,
    case=TEXT,
    measured_us=FLOAT,
    predicted_us=FLOAT,
    low_us=FLOAT,
    high_us=FLOAT,
    pge_us=FLOAT,
)
ACCURACY = Table(
    "accuracy",
    kind=TEXT,
    name=TEXT,
    points=INT,
    answered=INT,
    median_error_percent=FLOAT,
    p90_error_percent=FLOAT,
    in_interval_percent=FLOAT,
    pge_answered=INT,
    pge_median_error_percent=FLOAT,
    pge_p90_error_percent=FLOAT,
)
NEXT_SIZES = Table(
    "next_sizes",
    collective=TEXT,
    world_size=INT,
    nodes=OPTIONAL_INT,
    size_bytes=INT,
    time_us=FLOAT,
    uncertainty_percent=FLOAT,
)
