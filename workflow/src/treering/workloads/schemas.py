"""The tables of a workload. docs/workloads.md explains every column."""

from treering.core.errors import StrPath
from treering.core.files import read_json
from treering.core.tables import BOOL, FLOAT, INT, OPTIONAL_INT, TEXT, Table

# The format versions of coverage.json, and of schedule.json and timeline.json.
COVERAGE_VERSION = 1
SCHEDULE_VERSION = 1

ESTIMATES = Table(
    "estimates",
    graph=INT,
    node=TEXT,
    target=TEXT,
    shapes=TEXT,
    estimate_us=FLOAT,
    low_us=FLOAT,
    high_us=FLOAT,
    source=TEXT,
    analytical_us=FLOAT,
    outcome=TEXT,
    miss_reason=TEXT,
)
COVERAGE = Table(
    "coverage",
    tables=TEXT,
    m1_percent=FLOAT,
    m2_percent=FLOAT,
    m3_percent=FLOAT,
    m4_percent=FLOAT,
    m5_percent=FLOAT,
    fitted_time_percent=FLOAT,
    m6_ratio=FLOAT,
)
GAPS = Table("gaps", reason=TEXT, target=TEXT, calls=INT, shapes=INT, at_stake_us=FLOAT, mend=TEXT)
FILLED = Table("filled", target=TEXT, shapes=TEXT, time_us=FLOAT, not_run=TEXT)
SCHEDULES = Table(
    "schedules",
    order=TEXT,
    step_us=FLOAT,
    compute_us=FLOAT,
    communication_us=FLOAT,
    exposed_communication_us=FLOAT,
)
SCALING = Table(
    "scaling",
    world_size=OPTIONAL_INT,
    order=TEXT,
    step_us=FLOAT,
    exposed_communication_us=FLOAT,
    unmeasured_percent=FLOAT,
    extrapolated=BOOL,
)
TIMELINE = Table(
    "timeline", order=TEXT, stream=TEXT, node=TEXT, target=TEXT, start_us=FLOAT, duration_us=FLOAT
)


def read_origin(schedule_file: StrPath) -> str:
    """Read from schedule.json where the numbers of a workload came from."""
    return str(read_json(schedule_file, version=SCHEDULE_VERSION)["origin"])
