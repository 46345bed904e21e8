"""Small pieces of plain English for messages and findings."""

from collections.abc import Iterable


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 6) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-7 and 12`."""
    ordered = sorted(set(numbers))
    spans: list[list[int]] = []
    for number in ordered:
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    text = listed(str(low) if low == high else f"{low}-{high}" for low, high in spans)
    return f"{noun if len(ordered) == 1 else noun + 's'} {text}"


def duration(time_us: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if time_us >= 0.9995 * scale:
            return f"{time_us / scale:.3g} {unit}" if time_us < 1e9 else f"{time_us / 1e6:.0f} s"
    return f"{time_us * 1e3:.3g} ns" if 0 < time_us < 0.9995 else f"{time_us:.3g} µs"
