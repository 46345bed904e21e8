"""The tables of the hangs stage. docs/hangs.md explains every column."""

from enum import StrEnum

from treering.core.tables import BOOL, INT, OPTIONAL_INT, TEXT, Table


class Role(StrEnum):
    """The part that a rank plays in a hang."""

    ABSENT = "absent"  # It is shown not to have reached a call that others wait in.
    STALLED = "stalled"  # It queued a call, and then made no progress.
    MISMATCHED = "mismatched"  # It called something else than the others.
    SILENT = "silent"  # It is blamed only because nothing shows that it waited.
    SUSPECT = "suspect"  # It may be a cause, but the files are too incomplete to blame it.
    WAITING = "waiting"
    NOT_WAITING = "not_waiting"
    UNKNOWN = "unknown"


CULPRITS = (Role.ABSENT, Role.STALLED, Role.MISMATCHED, Role.SILENT)

RANKS = Table(
    "hang_ranks",
    rank=INT,
    host=TEXT,
    role=TEXT,
    last_finished=TEXT,
    waits_in=TEXT,
    waits_for=TEXT,
    group=TEXT,
    sequence=OPTIONAL_INT,
    op=TEXT,
    elements=OPTIONAL_INT,
    dtype=TEXT,
    failure=TEXT,
    code_line=TEXT,
    exit_code=OPTIONAL_INT,
    has_dump=BOOL,
    file=TEXT,
)
WAITS = Table(
    "hang_waits",
    box=INT,
    distance=INT,
    role=TEXT,
    rank_count=INT,
    ranks=TEXT,
    hosts=TEXT,
    doing=TEXT,
    waits_for_boxes=TEXT,
)
