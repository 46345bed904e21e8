"""Put the report together from every stage's part."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from treering.core.errors import Problem
from treering.orchestration.stages import STAGES
from treering.report.render import Report, render_report
from treering.report.sections import read_chapter


def build_report(
    results: Path, source_names: Mapping[str, Sequence[str]], problems: Sequence[Problem]
) -> Report:
    """`source_names` lists the sources of each stage, by the stage's name."""
    chapters = [
        read_chapter(results, stage.name, stage.report, source_names[stage.name])
        for stage in STAGES
    ]
    return render_report(results, chapters, problems)
