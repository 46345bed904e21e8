"""The header and the rows of an nccl-tests table, in every layout since 1.0."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

from treering.core.vocabulary import dtypes
from treering.sweeps.runs import Half, Layout, Row

_REDOPS = "sum|prod|max|min|avg|mulsum|none"
# Found anywhere in a line, so that no launcher's prefix needs to be known.
_ROW_START = re.compile(rf"(?<![\w.,/-])(\d+)\s+(\d+)\s+([a-z]\w*)(?:\s+({_REDOPS})\b)?(?=\s|$)")
_CELL = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?\*?|N/A|-?nan|-?inf")
_HEADER = re.compile(r"\b(?:size\s+count|bytes\s+N)\s+type\b")
_TIMESTAMP = re.compile(r"\s\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s*$")

_dtype = cache(dtypes.get)


def read_header(line: str, *, in_place_only: bool) -> Layout | None:
    match = _HEADER.search(line)
    if match is None:
        return None
    words = line[match.start() :].split()
    return Layout(
        has_redop="redop" in words or "op" in words,
        has_root="root" in words,
        counts_wrong="#wrong" in words,
        cells_per_half=8 if "i_min" in words else 4,
        time_unit_us=1000.0 if words[0] == "bytes" else 1.0,
        cpu_time="cputime" in words,
        in_place_only=in_place_only,
        names_channels="nchannels" in words,
    )


@dataclass(slots=True)
class OpenRow:
    """A row is printed in three pieces, and other output can land between them."""

    line: int
    size_bytes: int
    elements: int
    dtype: str
    redop: str | None
    cells: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)

    @staticmethod
    def start(text: str, line: int) -> "OpenRow | None":
        for match in _ROW_START.finditer(text):
            dtype = _dtype(match[3])
            row = OpenRow(line, int(match[1]), int(match[2]), dtype or match[3], match[4])
            row._take(text[match.end() :].split())
            # A type that we do not know needs a whole half after it to pass for a row.
            if dtype or len(row.cells) >= 4:
                return row
        return None

    def extend(self, text: str, layout: Layout) -> None:
        """Take the halves at the end of `text`, after whatever prefix it has."""
        words = _TIMESTAMP.sub("", text).split()
        end = len(words)
        if layout.names_channels and end > 3 and not _CELL.fullmatch(words[-3]):
            end -= 3
        start = end
        while start and _CELL.fullmatch(words[start - 1]):
            start -= 1
        if start < end and (end - start) % layout.cells_per_half == 0:
            self._take(words[start:])

    def _take(self, words: list[str]) -> None:
        for index, word in enumerate(words):
            if not _CELL.fullmatch(word):
                self.extras = words[index:]
                break
            self.cells.append(word)

    def is_full(self, layout: Layout) -> bool:
        return len(self.cells) >= layout.has_root + 2 * layout.cells_per_half

    def finish(self, layout: Layout) -> Row:
        """Raises ValueError with the cause if the cells are not a row of this layout."""
        cells, width = self.cells[layout.has_root :], layout.cells_per_half
        if len(cells) not in (width, 2 * width):
            raise ValueError(f"it has {len(cells)} timing cells, not {width} or {2 * width}")
        root = self.cells[0] if layout.has_root else "-1"
        if not root.removeprefix("-").isdecimal():
            raise ValueError(f"its root is {root}")
        first = self._half(cells[:4], layout)
        second = self._half(cells[width : width + 4], layout) if len(cells) > width else None
        out_of_place, in_place = (
            (None, first) if layout.in_place_only and not second else (first, second)
        )
        named = layout.names_channels and len(self.extras) >= 3 and self.extras[2].isdecimal()
        return Row(
            self.line,
            self.size_bytes,
            self.elements,
            self.dtype,
            None if self.redop == "none" else self.redop,
            None if int(root) < 0 else int(root),
            out_of_place,
            in_place,
            int(self.extras[2]) if named else None,
        )

    def _half(self, cells: list[str], layout: Layout) -> Half:
        time, algbw, busbw, check = (
            math.nan if cell == "N/A" else float(cell.rstrip("*")) for cell in cells
        )
        half = Half(time * layout.time_unit_us, algbw, busbw, None if cells[3] == "N/A" else check)
        if self.size_bytes and not 0 < time < math.inf:
            raise ValueError(f"its time is {cells[0]}")
        if self.size_bytes and not layout.cpu_time and not self._adds_up(half, cells[0], layout):
            raise ValueError(f"its time {cells[0]} and bandwidth {cells[1]} do not fit its size")
        return half

    def _adds_up(self, half: Half, time_cell: str, layout: Layout) -> bool:
        """Catch cells that slipped into the wrong column, or were torn.

        Some tests count only (n - 1) / n of the size, which is at least half of it.
        """
        implied_GBs = self.size_bytes / half.time_us / 1e3
        if 0.48 * implied_GBs - 0.006 <= half.algbw_GBs <= 1.03 * implied_GBs + 0.006:
            return True
        exponent = int(Decimal(time_cell.rstrip("*")).as_tuple().exponent)
        rounding = 0.5 * 10.0**exponent * layout.time_unit_us / half.time_us
        slowest, fastest = implied_GBs / (1 + rounding), implied_GBs / (1 - rounding)
        return 0.48 * slowest - 0.006 <= half.algbw_GBs <= 1.03 * fastest + 0.006
