"""`treering docs`: the manual, for a login node without a browser or the repository."""

from argparse import Namespace
from pathlib import Path, PurePosixPath

from treering.cli.output import print_text
from treering.core.errors import TreeringError
from treering.core.home import DOCS_DIR, WORKFLOW_DIR

_GUIDES_DIR = DOCS_DIR / "guides"


def main(arguments: Namespace) -> int:
    guides = {file.stem: file for file in sorted(_GUIDES_DIR.glob("*.md"))}
    others = {file.stem: file for file in sorted(DOCS_DIR.glob("*.md"))}
    others["config"] = WORKFLOW_DIR / "config" / "README.md"
    if not arguments.page:
        lines = ["Guides:", *_listing(guides), "", "Reference and methods:", *_listing(others)]
        print_text("\n".join([*lines, "", f"The files are in {DOCS_DIR}."]))
        return 0
    # A link from another page, such as ../hangs.md#limits, may be pasted whole.
    link = PurePosixPath(arguments.page.partition("#")[0])
    name = link.parent.name if link.stem == "README" else link.stem
    if not (file := (guides | others).get(name)):
        raise TreeringError(f"there is no page {arguments.page!r}; `treering docs` lists them")
    print_text(file.read_text("utf-8").rstrip())
    return 0


def _listing(pages: dict[str, Path]) -> list[str]:
    return [f"  {name:24}{_title(file)}" for name, file in sorted(pages.items())]


def _title(file: Path) -> str:
    lines = file.read_text("utf-8").splitlines()
    return next(line for line in lines if line.startswith("# ")).removeprefix("# ")
