"""Print a long answer."""

import sys


def print_text(text: str) -> None:
    """A name that the terminal cannot encode, or a reader such as `head`, is no failure."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        sys.stdout = None  # Or Python would try again as it exits.
