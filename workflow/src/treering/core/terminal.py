"""Lay text out for a terminal."""

import textwrap

WIDTH = 100


def wrap(text: str, first_indent: str, indent: str, max_lines: int | None = None) -> list[str]:
    """Host names and paths stay whole, so that they can be copied."""
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
        max_lines=max_lines,
        placeholder=" ...",
    )


def printable(text: str) -> str:
    """Drop control characters, which XML forbids and a terminal would obey."""
    return "".join(filter(str.isprintable, text))
