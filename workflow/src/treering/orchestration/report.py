"""Put the verdict and the report together from every stage's part of a results folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from treering.core.errors import Problem
from treering.core.findings import read_findings
from treering.core.verdict import SourceFindings, Verdict, make_verdict
from treering.orchestration.stages import STAGES
from treering.report.render import Report, render_report
from treering.report.sections import FINDINGS_FILE, SectionReader

# The names of each stage's sources, by the stage's name.
SourceNames = Mapping[str, Sequence[str]]


def build_verdict(
    results: Path, source_names: SourceNames, problems: Sequence[Problem], input_files: int
) -> Verdict:
    sources = [
        SourceFindings(
            stage.report.source_label(name),
            read_findings(results / stage.name / name / FINDINGS_FILE),
        )
        for stage in STAGES
        for name in source_names[stage.name]
    ]
    return make_verdict(sources, input_files=input_files, problems=problems)


def build_report(results: Path, source_names: SourceNames, verdict: Verdict) -> Report:
    reader = SectionReader(results, len(verdict.sources))
    chapters = [
        reader.read_chapter(stage.name, stage.report, source_names[stage.name]) for stage in STAGES
    ]
    return render_report(results, chapters, verdict)
