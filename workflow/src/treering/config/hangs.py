"""The `hangs` section."""

from treering.config.base import Patterns, Section


class HangSource(Section):
    files: Patterns
    """What one job left when it hung: its logs, its flight-recorder dumps and any traces."""
