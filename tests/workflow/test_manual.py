"""The commands of the README and the guides print what those pages show."""

import re
import shlex

import pytest

from support.manual import follow, is_shown_by
from support.workflow import ROOT
from treering.cli.main import main, make_parser

GUIDES = ROOT / "docs/guides"
# The first has its own test here, and the second in test_slurm.py.
MEASURING_GUIDES = ("speed-up-torch-compile", "run-on-slurm")
PAGES = [ROOT / "README.md", ROOT / "docs/running.md", *sorted(GUIDES.glob("*.md"))]


def test_a_wrong_figure_or_a_missing_line_is_noticed():
    assert is_shown_by("a 1\nb\nc\n", "a 1\n...\n")
    assert not is_shown_by("a 2\nb\nc\n", "a 1\n...\n")
    assert not is_shown_by("a 1\nb\nc\n", "a 1\nc\n")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in MEASURING_GUIDES],
    ids=lambda page: page.stem,
)
def test_a_page_shows_real_output(page, tmp_path):
    assert "Traceback" not in follow(page, tmp_path)


def test_the_guide_to_torch_compile(tmp_path):
    printed = follow(GUIDES / "speed-up-torch-compile.md", tmp_path)
    assert "(M5)" in printed
    assert re.search(r"^treering: .* run beside compute", printed, re.MULTILINE)
    assert printed.count("A step takes ") == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_for_your_own_cluster_have_real_flags_and_configs(page, tmp_path, monkeypatch):
    """Those in `sh` blocks need GPUs or a user's files. Other tests plan each example config."""
    monkeypatch.chdir(tmp_path)
    assert main(["examples"]) == 0
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in re.findall(r"^treering (.*)", block.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(line, comments=True)
            assert all((tmp_path / word).exists() for word in words if word.startswith("examples/"))
            if words[0] != "run":
                assert make_parser().parse_args(words).command == words[0]
