"""A finding from a bare sentence, for the stages that give their findings no codes yet."""

from collections.abc import Iterable
from dataclasses import dataclass

from treering.core import findings
from treering.core.errors import StrPath


@dataclass(frozen=True, slots=True)
class Finding:
    level: str
    finding: str


def write_findings(sentences: Iterable[Finding], path: StrPath) -> None:
    records = [
        findings.Finding(code=str(index), level=findings.Level(old.level), message=old.finding)
        for index, old in enumerate(sentences)
    ]
    findings.write_findings(records, path)
