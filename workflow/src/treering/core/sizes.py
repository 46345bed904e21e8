"""Byte sizes as people type and read them."""

import re
from fractions import Fraction

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?(?:b|bytes?)?", re.IGNORECASE)


def parse_size(size: object) -> int:
    """Read `4`, `4K`, `1MiB` or `1 gb`. Every prefix is a power of 1024, as in nccl-tests."""
    match = _SIZE.fullmatch(str(size).strip())
    if match is None:
        raise ValueError(f"{size!r} is not a size; write it like 4, 4K, 1MiB or 1G")
    size_bytes: Fraction = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
    if size_bytes.denominator != 1:
        raise ValueError(f"{size!r} is not a whole number of bytes")
    return int(size_bytes)


def format_size(size_bytes: float) -> str:
    value, unit = float(size_bytes), 0
    while value >= 1023.5 and unit < len(_UNITS) - 1:
        value, unit = value / 1024, unit + 1
    return f"{value:.0f} {_UNITS[unit]}" if value >= 100 else f"{value:.3g} {_UNITS[unit]}"


def format_size_range(start_bytes: float, end_bytes: float) -> str:
    if start_bytes == end_bytes:
        return f"at {format_size(start_bytes)}"
    return f"from {format_size(start_bytes)} to {format_size(end_bytes)}"
