"""Which collective one of PyTorch's many names stands for."""

from functools import cache

from treering.core.vocabulary import collectives, squash

BARRIER = "barrier"
WAIT = "wait"
# Longer names first, since they contain the shorter ones.
_KINDS = (
    ("reducescatter", "reduce_scatter"),
    ("allreduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("alltoall", "all_to_all"),
    ("broadcast", "broadcast"),
    ("barrier", BARRIER),
    ("wait", WAIT),
    ("gather", "gather"),
    ("scatter", "scatter"),
    ("reduce", "reduce"),
    ("send", "send_recv"),
    ("recv", "send_recv"),
)


@cache
def collective_kind(name: str) -> str | None:
    word = squash(name.rpartition(":")[2])
    if word == "allreducebarrier":
        return BARRIER
    return next((kind for part, kind in _KINDS if part in word), None)


def table_name(name: str) -> str:
    """How the tables spell a collective, from the name in a sweep or in PyTorch."""
    return collectives.get(name) or collective_kind(name) or name
