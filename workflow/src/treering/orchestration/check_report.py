"""The page of `treering check --report`: the workflow's report, built in a temporary folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from treering.core.findings import Level, importance, merge_findings
from treering.core.verdict import Verdict
from treering.orchestration.stage import CheckedSource, Stage
from treering.report.render import render_page
from treering.report.sections import Chapter, Section, SectionReader

# Drawing takes seconds for each source. The others get only their findings.
_MAX_SOURCES_IN_FULL = 16


def build_page(
    verdict: Verdict,
    sources: Sequence[tuple[Stage, CheckedSource]],
    results: Path,
    shown: Callable[[str], str],
) -> str:
    """`shown` replaces the temporary paths in a text."""
    by_importance = sorted(range(len(sources)), key=lambda index: _importance(sources[index][1]))
    in_full = set(by_importance[:_MAX_SOURCES_IN_FULL])
    reader = SectionReader(results, len(in_full), shown)
    chapters: dict[str, Chapter] = {}
    for index, (stage, source) in enumerate(sources):
        # A source's name need not be fit for a folder.
        folder = Path(stage.name, str(index))
        findings = merge_findings(source.findings)
        if source.write and source.is_judged and index in in_full:
            tables, figures = results / folder, results / "figures" / folder
            tables.mkdir(parents=True)
            figures.mkdir(parents=True)
            source.write(tables, figures)
            section = reader.read_section(
                folder, stage.report, source.name, findings, source.origin
            )
        else:
            anchor = f"{stage.name}-{index}"
            section = Section(name=source.name, anchor=anchor, origin="imported", findings=findings)
        chapter = chapters.setdefault(stage.name, Chapter(stage.name, stage.report, []))
        chapter.sections.append(section)
    return render_page(results, list(chapters.values()), verdict, shown)


def _importance(source: CheckedSource) -> tuple[int, float]:
    return min(map(importance, source.findings), default=(len(Level), 0.0))
