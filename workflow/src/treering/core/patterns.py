"""Regular expressions that users give."""

import re


def check_pattern(pattern: str) -> str:
    """Raise ValueError unless this is a regular expression that picks out some names."""
    try:
        matches_all = re.search(pattern, "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    if matches_all:
        raise ValueError(f"{pattern!r} matches every name")
    return pattern
