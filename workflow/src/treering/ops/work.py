"""The work of an op: its family, its FLOPs and its bytes.

FLOPs are those of matrix products, where a multiply and an add count as two. Bytes are the least
traffic that the op needs: each input is read once, and each output is written once.
"""

from enum import StrEnum
from typing import NamedTuple, Protocol

from treering.ops.calls import OpCall


class Family(StrEnum):
    MATMUL = "matmul"
    ATTENTION = "attention"
    CONVOLUTION = "convolution"
    COMMUNICATION = "communication"
    MEMORY_BOUND = "memory_bound"
    OTHER = "other"  # No family lists the op.


class Work(NamedTuple):
    """The work of one call. A number is None if it is unknown."""

    family: Family
    flops: int | None
    size_bytes: int | None


class UnknownWork(Exception):
    """The call does not record something that a formula needs."""


class Formula(Protocol):
    """How to count the work of an op. Either method may raise UnknownWork."""

    def flops(self, call: OpCall) -> int: ...

    def bytes(self, call: OpCall) -> int: ...
