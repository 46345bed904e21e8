"""What a stage has to say in words: problems with its input, and findings about the cluster."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from treering.core.errors import Problem, StrPath, TreeringError
from treering.core.phrases import counted
from treering.core.tables import OPTIONAL_INT, TEXT, Table, rows_of

PROBLEMS = Table("problems", file=TEXT, line=OPTIONAL_INT, problem=TEXT, source=TEXT)
FINDINGS = Table("findings", level=TEXT, finding=TEXT)
_MOST_SHOWN = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Finding:
    """A plain sentence for the report: something wrong, something to do, or a fact."""

    level: Literal["warning", "advice", "note"]
    finding: str


def write_findings(findings: Iterable[Finding], path: StrPath) -> None:
    FINDINGS.write(FINDINGS.from_rows(asdict(finding) for finding in findings), path)


def read_findings(path: StrPath) -> list[Finding]:
    return [Finding(**row) for row in rows_of(FINDINGS.read(path))]


def record_problems(
    problems: Sequence[Problem], path: StrPath, *, source: str, strict: bool, usable: bool = True
) -> None:
    """Show and store a source's problems. Fail if nothing is usable, or on any when strict."""
    for index, problem in enumerate(problems):
        logger.log(logging.WARNING if index < _MOST_SHOWN else logging.INFO, "%s", problem)
    if len(problems) > _MOST_SHOWN:
        logger.warning(
            "%s has %d more problems; its log lists all", source, len(problems) - _MOST_SHOWN
        )
    if not usable:
        raise TreeringError(f"{source} has nothing usable; the causes are listed above")
    if strict and problems:
        raise TreeringError(f"{source} has {counted(len(problems), 'problem')}, and strict is true")
    rows = ({**asdict(problem), "source": source} for problem in problems)
    PROBLEMS.write(PROBLEMS.from_rows(rows), path)
