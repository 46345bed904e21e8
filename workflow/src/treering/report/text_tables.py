"""Turn a stored table into headers and cells that people can read."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from treering.core.phrases import duration
from treering.core.sizes import format_size
from treering.core.tables import rows_of
from treering.report.contents import ShownTable

_MAX_ROWS = 60  # The CSV file has the rest.
# What replaces a column's suffix in its header. Times and sizes have their unit in each cell.
_HEADER_UNITS = {"_bytes": "", "_us": "", "_ns": "", "_percent": " (%)", "_GBs": " (GB/s)"}
_ABBREVIATION = re.compile(r"^m\d\b|^pge")


class TextTable(NamedTuple):
    title: str
    file: str  # Its path within the results folder.
    headers: list[str]
    rows: list[list[str]]
    is_number: list[bool]  # For each column.
    hidden_rows: int
    is_key: bool


def read_text_table(results: Path, folder: Path, shown: ShownTable) -> TextTable:
    frame = shown.table.read(results / folder / shown.file)
    declared = shown.columns.split() or shown.table.columns
    columns = [column for column in declared if frame[column].notna().any()]
    rows = rows_of(frame.head(_MAX_ROWS)[columns]) if columns else []
    return TextTable(
        title=shown.title,
        file=(folder / shown.file).as_posix(),
        headers=[_header(column) for column in columns],
        rows=[[_cell(column, row[column]) for column in columns] for row in rows],
        is_number=[pd.api.types.is_numeric_dtype(frame[column]) for column in columns],
        hidden_rows=max(0, len(frame) - _MAX_ROWS),
        is_key=shown.is_key,
    )


def _header(column: str) -> str:
    for suffix, unit in _HEADER_UNITS.items():
        if column.endswith(suffix):
            column = column.removesuffix(suffix) + unit
    return _ABBREVIATION.sub(lambda match: match[0].upper(), column.replace("_", " "))


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if column.endswith("_bytes"):
        return format_size(value)
    if column.endswith("_us"):
        return duration(value)
    if column.endswith("_ns"):
        return duration(value / 1e3)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
