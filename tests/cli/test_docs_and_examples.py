"""The manual and the examples that come with the package."""

import pytest

from treering.cli.main import main


def test_every_listed_page_prints(capsys):
    assert main(["docs"]) == 0
    listed = [
        line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line[:2] == "  "
    ]
    assert len(listed) > 20
    for name, title in listed:
        assert main(["docs", name]) == 0
        assert f"# {title}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("link", "title"),
    [("../hangs.md#limits", "# How a hang"), ("../../config/README.md", "# Config")],
)
def test_a_link_can_be_pasted(capsys, link, title):
    assert main(["docs", link]) == 0
    assert title in capsys.readouterr().out


def test_an_unknown_page_is_an_error(capsys):
    assert main(["docs", "../../Makefile"]) == 2
    assert "`treering docs` lists them" in capsys.readouterr().err


def test_examples_never_replace_a_users_files(write, capsys):
    mine = write("mine", "examples/train.py")
    assert main(["examples", str(mine.parent)]) == 2
    assert "exists already" in capsys.readouterr().err
    assert mine.read_text() == "mine"
