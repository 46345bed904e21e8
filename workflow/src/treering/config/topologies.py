"""The `topologies` section."""

from treering.config.base import Patterns, Section


class TopologySource(Section):
    logs: Patterns
    """The `NCCL_DEBUG=INFO` output of one job: one merged log, or a file for each process."""
