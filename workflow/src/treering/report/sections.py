"""Read what the report shows of each source from the results folder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from treering.core.findings import Finding, read_findings
from treering.core.tables import rows_of
from treering.figures.index import INDEX, INDEX_FILE
from treering.report.contents import GeneralSection, ReportPart, ShownTable
from treering.report.text_tables import TextTable, read_text_table

FINDINGS_FILE = "findings.csv"


class Picture(NamedTuple):
    file: str  # Its path within the results folder.
    caption: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Section:
    """One source of a stage, such as the sweep `node`."""

    name: str
    anchor: str
    origin: str
    findings: Sequence[Finding] = ()
    tables: Sequence[TextTable] = ()
    texts: Sequence[tuple[str, str]] = ()  # The name and content of each text file.
    pictures: Sequence[Picture] = ()


class Chapter(NamedTuple):
    """One stage, with those of its sources that have something to show."""

    stage: str
    part: ReportPart
    sections: list[Section]


def read_chapter(results: Path, stage: str, part: ReportPart, names: Iterable[str]) -> Chapter:
    sections = [_read_source(results, stage, part, name) for name in names]
    if part.general:
        sections.append(_read_general(results, stage, part.general))
    return Chapter(
        stage, part, [section for section in sections if section.findings or section.tables]
    )


def _read_source(results: Path, stage: str, part: ReportPart, name: str) -> Section:
    folder = Path(stage, name)
    findings = read_findings(results / folder / FINDINGS_FILE)
    return read_section(results, folder, part, name, f"{stage}-{name}", findings)


def read_section(
    results: Path,
    folder: Path,
    part: ReportPart,
    name: str,
    anchor: str,
    findings: Sequence[Finding],
    origin: str | None = None,
) -> Section:
    """Read the tables in `folder`, and its figures. A stage's `check` may write only some."""
    texts = [results / folder / file for file in part.text_files]
    return Section(
        name=name,
        anchor=anchor,
        origin=origin or part.origin(results / folder),
        findings=findings,
        tables=_read_tables(results, folder, part.tables),
        texts=[(file.name, file.read_text("utf-8")) for file in texts if file.exists()],
        pictures=_read_pictures(results, "figures" / folder),
    )


def _read_general(results: Path, stage: str, general: GeneralSection) -> Section:
    return Section(
        name=general.name,
        anchor=f"{stage}-{general.name}".replace(" ", "-"),
        origin=general.origin,
        tables=_read_tables(results, Path(stage), general.tables),
        pictures=_read_pictures(results, Path("figures", general.figure_folder)),
    )


def _read_tables(results: Path, folder: Path, shown: Iterable[ShownTable]) -> list[TextTable]:
    written = [table for table in shown if (results / folder / table.file).exists()]
    tables = [read_text_table(results, folder, table) for table in written]
    return [table for table in tables if table.rows]


def _read_pictures(results: Path, folder: Path) -> list[Picture]:
    index = results / folder / INDEX_FILE
    if not index.exists():  # A stage need not draw anything.
        return []
    return [
        Picture((folder / f"{row['figure']}.png").as_posix(), row["caption"])
        for row in rows_of(INDEX.read(index))
    ]
