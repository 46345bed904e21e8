"""Limits on numbers in users' files. Each is far above what a real job has.

A larger number is damage or a typing error, and must not fill the memory or overflow a table.
"""

import re

MAX_RANKS = 1 << 20
MAX_SIZE_BYTES = 1 << 50

# 18 digits always fit the 64-bit integers of a table.
_HUGE_NUMBER = re.compile(r"\d{19,}")


def mask_huge_numbers(line: str) -> str:
    """Replace each number that no table could hold, so that no parser takes it for one."""
    return _HUGE_NUMBER.sub("?", line)


def parse_decimal(text: str, *, below: int) -> int | None:
    """The number that the text spells in digits, or None if it spells none below the limit."""
    if text.isdecimal() and len(text) <= len(str(below)) and int(text) < below:
        return int(text)
    return None
