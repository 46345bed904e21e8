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

# One row per rank, the culprits first.
RANKS = Table(
    "hang_ranks",
    rank=INT,
    host=TEXT,
    role=TEXT,  # A Role.
    last_finished=TEXT,  # The last call that it finished, in words.
    waits_in=TEXT,  # The call in which it waits, in words.
    waits_for=TEXT,  # The ranks that it waits for.
    group=TEXT,  # This and the next four describe its call. `group` is the process group.
    sequence=OPTIONAL_INT,  # The call's number within that group.
    op=TEXT,
    elements=OPTIONAL_INT,
    dtype=TEXT,
    failure=TEXT,  # The error that it logged.
    code_line=TEXT,  # Where in the user's code it stopped or made its call.
    exit_code=OPTIONAL_INT,
    has_dump=BOOL,  # Whether there is a flight recorder dump of it.
    file=TEXT,
)
# One row per box of the figure `who_waits_for_whom`: ranks that do the same at one `distance`.
WAITS = Table(
    "hang_waits",
    box=INT,  # Its number.
    distance=INT,  # How many waits lie between them and the cause. 4 also stands for more.
    role=TEXT,  # A Role.
    rank_count=INT,
    ranks=TEXT,  # As text for people, like `hosts`.
    hosts=TEXT,
    doing=TEXT,  # What they do, in words.
    waits_for_boxes=TEXT,  # The numbers of the boxes that they wait for, separated by spaces.
)
