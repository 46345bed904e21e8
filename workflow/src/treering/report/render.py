"""The report as one self-contained page, and as Markdown for a pull request."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from treering.core.errors import Problem
from treering.core.notes import PROBLEMS
from treering.core.tables import rows_of
from treering.report.contents import STAGES
from treering.report.sections import Section, read_sections

_EMBEDDED_BYTES = 30 << 20  # Past this, figures are linked, or the page would crawl.
_GROUPS = {"warning": "What is wrong", "advice": "What to do", "note": "What else was found"}


class Headline(NamedTuple):
    anchor: str
    source: str
    text: str


def render_report(results: Path, sources: Mapping[str, Sequence[str]]) -> tuple[str, str]:
    """The text of report.html and of summary.md."""
    sections = list(read_sections(results, sources))
    problems = rows_of(PROBLEMS.read(results / "problems.csv"))
    context = {
        "stages": [
            (STAGES[stage].title, stage, own)
            for stage in STAGES
            if (own := [section for section in sections if section.stage == stage])
        ],
        "headlines": _headlines(sections),
        "problems": [str(Problem(row["file"], row["line"], row["problem"])) for row in problems],
        "images": _embed(results, sections),
        "anchor": _anchor,
    }
    return _render("report.html.j2", context), _render("summary.md.j2", context)


def _anchor(section: Section) -> str:
    return f"{section.stage}-{section.name}".replace(" ", "-")


def _headlines(sections: list[Section]) -> list[tuple[str, str, list[Headline]]]:
    """Each source's first finding comes before any source's second, so that none is crowded out."""
    groups = []
    for level, title in _GROUPS.items():
        ranked = [
            (
                turn,
                Headline(
                    _anchor(section),
                    f"{STAGES[section.stage].label} {section.name}",
                    finding.finding,
                ),
            )
            for section in sections
            for turn, finding in enumerate(f for f in section.findings if f.level == level)
        ]
        if ranked:
            groups.append((level, title, [line for _, line in sorted(ranked, key=lambda r: r[0])]))
    return groups


def _embed(results: Path, sections: list[Section]) -> dict[str, str]:
    pictures = [pair for section in sections for pair in enumerate(section.pictures)]
    images, budget = {}, _EMBEDDED_BYTES
    for _, picture in sorted(pictures, key=lambda pair: pair[0]):
        data = (results / picture.file).read_bytes()
        if (budget := budget - len(data)) < 0:
            break
        images[picture.file] = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return images


def markdown_text(text: object) -> str:
    """Users' text stays text: no tag, link, emphasis or mention comes of it."""
    flat = re.sub(r"@(?=\w)", "@\u200b", " ".join(str(text).split()))
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|^[#+-]", r"\\\g<0>", flat)


def _render(template: str, context: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = markdown_text
    return environment.get_template(template).render(context)
