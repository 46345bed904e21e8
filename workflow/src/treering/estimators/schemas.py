"""The files and tables of an estimator. docs/estimators.md explains every column."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from treering.core.errors import StrPath
from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, Table

# The format of estimator.json. description.py upgrades the earlier ones.
ESTIMATOR_VERSION = 2


class EstimatorFiles(NamedTuple):
    """The paths of an estimator's files. The fields are named like the outputs of its rule."""

    description: StrPath
    collectives: StrPath
    ops: StrPath
    validation: StrPath
    accuracy: StrPath
    next_sizes: StrPath
    findings: StrPath

    @classmethod
    def in_folder(cls, folder: StrPath) -> "EstimatorFiles":
        return cls(
            description=Path(folder, "estimator.json"),
            collectives=Path(folder, "collectives.parquet"),
            ops=Path(folder, "ops.parquet"),
            validation=Path(folder, "validation.parquet"),
            accuracy=Path(folder, "accuracy.csv"),
            next_sizes=Path(folder, "next_sizes.csv"),
            findings=Path(folder, "findings.csv"),
        )


class SourceKind(StrEnum):
    """The first word of a point's `source`. The name of the sweep or trace follows it."""

    SWEEP = "sweep"
    TRACE = "trace"


class CallKind(StrEnum):
    """The `kind` of a row in VALIDATION and ACCURACY."""

    COLLECTIVE = "collective"
    OP = "op"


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
