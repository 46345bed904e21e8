"""What the report shows of each stage, read from the results folder."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from treering.core.notes import Finding, read_findings
from treering.core.phrases import duration
from treering.core.sizes import format_size
from treering.core.tables import rows_of
from treering.figures.index import INDEX, INDEX_FILE
from treering.report.contents import STAGES, Shown

_MOST_ROWS = 60


class TextTable(NamedTuple):
    title: str
    file: str
    headers: list[str]
    rows: list[list[str]]
    is_number: list[bool]
    hidden_rows: int
    is_key: bool


class Picture(NamedTuple):
    file: str
    caption: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Section:
    stage: str
    name: str
    origin: str
    findings: list[Finding]
    tables: list[TextTable]
    texts: list[tuple[str, str]]
    pictures: list[Picture]


def read_sections(results: Path, sources: Mapping[str, Sequence[str]]) -> Iterator[Section]:
    """`sources` lists the names of each stage. A stage may also have tables that no source owns."""
    for stage, contents in STAGES.items():
        for name in [*sources.get(stage, []), *[""] * bool(contents.own_tables)]:
            folder, figures = (
                Path(stage, name),
                Path("figures", stage, name) if name else Path("figures/double_trees"),
            )
            shown = contents.tables if name else contents.own_tables
            tables = [_text_table(results, folder, each) for each in shown]
            index = results / figures / INDEX_FILE
            section = Section(
                stage=stage,
                name=name or "double binary trees",
                origin=contents.origin(results / folder) if name else "computed by NCCL's rule",
                findings=read_findings(results / folder / "findings.csv") if name else [],
                tables=[table for table in tables if table.rows],
                texts=[
                    (file, (results / folder / file).read_text("utf-8"))
                    for file in contents.texts
                    if name
                ],
                pictures=[
                    Picture((figures / f"{row['figure']}.png").as_posix(), row["caption"])
                    for row in rows_of(INDEX.read(index))
                ],
            )
            if section.findings or section.tables:
                yield section


def _text_table(results: Path, folder: Path, shown: Shown) -> TextTable:
    frame = shown.table.read(results / folder / shown.file)
    columns = [c for c in shown.columns.split() or shown.table.columns if frame[c].notna().any()]
    rows = rows_of(frame.head(_MOST_ROWS)[columns]) if columns else []
    return TextTable(
        title=shown.title,
        file=(folder / shown.file).as_posix(),
        headers=[re.sub(r"^m\d\b|^pge", lambda m: m[0].upper(), _header(c)) for c in columns],
        rows=[[_cell(column, row[column]) for column in columns] for row in rows],
        is_number=[pd.api.types.is_numeric_dtype(frame[column]) for column in columns],
        hidden_rows=max(0, len(frame) - _MOST_ROWS),
        is_key=shown.is_key,
    )


def _header(column: str) -> str:
    """Times and sizes carry their unit in each cell instead."""
    for suffix, unit in (
        ("_bytes", ""),
        ("_us", ""),
        ("_ns", ""),
        ("_percent", " (%)"),
        ("_GBs", " (GB/s)"),
    ):
        if column.endswith(suffix):
            return column.removesuffix(suffix).replace("_", " ") + unit
    return column.replace("_", " ")


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if column.endswith("_bytes"):
        return format_size(value)
    if column.endswith(("_us", "_ns")):
        return duration(value if column.endswith("_us") else value / 1e3)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
