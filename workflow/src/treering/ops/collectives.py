"""Which of PyTorch's ops communicate, and which collective each of their names stands for."""

import re
from functools import cache

from treering.core.vocabulary import Collective, collectives, normalise

# Calls that synchronise ranks or streams, and carry no data.
BARRIER = "barrier"
WAIT = "wait"

# In-place ops behind `dist.all_reduce` and its kin. A graph holds no separate wait for them.
EAGER_NAMESPACE = "c10d"
# Ops that return a new tensor, which may be read only after `wait_tensor`.
FUNCTIONAL_NAMESPACES = (
    "_c10d_functional",
    "_c10d_functional_autograd",
    "c10d_functional",
    "_dtensor",
)
_NAMESPACES = (EAGER_NAMESPACE, *FUNCTIONAL_NAMESPACES, "symm_mem")

# Matches the profiler's `c10d::allreduce_` and a graph's `c10d.allreduce_.default` alike.
# It is text, so that Arrow can apply it to a whole column.
COMMUNICATION_OP_PATTERN = rf"^(?:{'|'.join(_NAMESPACES)})(?:::|\.)|^record_param_comms$"

# The first part that a name contains decides, so `reducescatter` stands before `reduce`.
_KIND_BY_NAME_PART = {
    "allreducebarrier": BARRIER,
    "reducescatter": Collective.REDUCE_SCATTER,
    "allreduce": Collective.ALL_REDUCE,
    "allgather": Collective.ALL_GATHER,
    "alltoall": Collective.ALL_TO_ALL,
    "broadcast": Collective.BROADCAST,
    "barrier": BARRIER,
    "wait": WAIT,
    "gather": Collective.GATHER,
    "scatter": Collective.SCATTER,
    "reduce": Collective.REDUCE,
    "send": Collective.SEND_RECV,
    "recv": Collective.SEND_RECV,
}


def is_communication_op(name: str) -> bool:
    """Whether an op starts a collective, waits for one, or records one for the profiler."""
    return re.match(COMMUNICATION_OP_PATTERN, name) is not None


@cache
def collective_kind(name: str) -> str | None:
    """The collective, BARRIER or WAIT that a communication op's name stands for."""
    spelling = normalise(name.rpartition(":")[2])
    for part, kind in _KIND_BY_NAME_PART.items():
        if part in spelling:
            return str(kind)
    return None


def canonical_name(name: str) -> str:
    """How the tables spell a collective, given its name in nccl-tests or in PyTorch."""
    return collectives.get(name) or collective_kind(name) or name
