"""The report as one self-contained page, and as Markdown for a pull request."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from treering.core.errors import Problem
from treering.core.findings import Finding, Level, importance
from treering.core.phrases import listed
from treering.core.verdict import Verdict
from treering.report.sections import Chapter

_MAX_EMBEDDED_BYTES = 30 << 20  # Further figures are linked, or browsers would be slow to open it.
_MAX_SOURCES_NAMED = 12
_HEADINGS = {
    Level.ERROR: "What is wrong",
    Level.WARNING: "What may be wrong",
    Level.ADVICE: "What to do",
    Level.NOTE: "What else was found",
}


class Report(NamedTuple):
    page: str
    summary: str


class Headline(NamedTuple):
    """A finding at the top of the report, with a link to its source."""

    finding: Finding
    source: str
    anchor: str
    position: int  # Among the findings of its source and level.


def render_report(results: Path, chapters: Sequence[Chapter], verdict: Verdict) -> Report:
    """The page and the summary of a results folder."""
    context = {**_context(results, chapters, verdict), "has_folder": True}
    return Report(_render("report.html.j2", context), _render("summary.md.j2", context))


def render_page(
    results: Path, chapters: Sequence[Chapter], verdict: Verdict, shown: Callable[[str], str]
) -> str:
    """A page that outlives its results folder. Every text in it passes through `shown`."""
    context = {**_context(results, chapters, verdict), "has_folder": False}
    return _render("report.html.j2", context, shown)


def _context(results: Path, chapters: Sequence[Chapter], verdict: Verdict) -> dict[str, Any]:
    return {
        "verdict": verdict,
        "judged": listed(verdict.sources, _MAX_SOURCES_NAMED),
        "chapters": [chapter for chapter in chapters if chapter.sections],
        "source_count": sum(len(chapter.sections) for chapter in chapters),
        "headlines": _headlines(chapters),
        "problems": [str(Problem(**problem)) for problem in verdict.problems],
        "images": _embedded_images(results, chapters),
    }


def _headlines(chapters: Sequence[Chapter]) -> dict[str, list[Headline]]:
    """All findings under their headings, the most important first.

    Among equals, every source's first finding precedes any source's second, so that one source
    cannot crowd out the others.
    """
    headlines = []
    for chapter in chapters:
        for section in chapter.sections:
            source = chapter.part.source_label(section.name)
            for level in Level:
                findings = [finding for finding in section.findings if finding.level == level]
                for position, finding in enumerate(findings):
                    headlines.append(Headline(finding, source, section.anchor, position))
    headlines.sort(key=lambda headline: (importance(headline.finding), headline.position))
    by_heading: dict[str, list[Headline]] = {}
    for headline in headlines:
        by_heading.setdefault(_HEADINGS[headline.finding.level], []).append(headline)
    return by_heading


def _embedded_images(results: Path, chapters: Sequence[Chapter]) -> dict[str, str]:
    """A data URL for each picture that fits. Every source's first picture is taken first."""
    numbered_pictures = [
        (position, picture)
        for chapter in chapters
        for section in chapter.sections
        for position, picture in enumerate(section.pictures)
    ]
    images = {}
    embedded_bytes = 0
    for _, picture in sorted(numbered_pictures, key=lambda pair: pair[0]):
        data = (results / picture.file).read_bytes()
        embedded_bytes += len(data)
        if embedded_bytes > _MAX_EMBEDDED_BYTES:
            break
        images[picture.file] = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return images


def markdown_text(text: object) -> str:
    """Escape users' text, so that no tag, link, emphasis or mention comes of it."""
    one_line = " ".join(str(text).split())
    without_mentions = re.sub(r"@(?=\w)", "@\u200b", one_line)
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|^[#+-]", r"\\\g<0>", without_mentions)


def _render(template: str, context: Mapping[str, Any], shown: Callable[[str], str] = str) -> str:
    def finalize(value: object) -> object:
        # A subclass of str may be markup, which is escaped already and must stay so marked.
        return shown(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = markdown_text
    return environment.get_template(template).render(context)
