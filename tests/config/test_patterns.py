"""What a path in the config stands for."""

import pytest

from treering.config.errors import ConfigError
from treering.config.patterns import expand_patterns

FILES = ["run[1]/a.log", "run1/b.log", "run2/c.log", "day/run[2]/d.log", "odd/{rank} <x>.log"]


@pytest.fixture(autouse=True)
def files(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*FILES, "run[1]/.hidden", "run[1]/deeper/e.txt"]:
        write("", name)


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("run[1]", ["run[1]/a.log"]),
        ("./run[1]/", ["run[1]/a.log"]),
        ("run[1]/*.log", ["run[1]/a.log"]),
        ("run[1]/[a-c].log", ["run[1]/a.log"]),
        ("run[1]\\*.log", ["run[1]/a.log"]),
        ("run[1]/**", ["run[1]/a.log", "run[1]/deeper/e.txt"]),
        ("run[12]/*.log", ["run1/b.log", "run2/c.log"]),
        ("*/run[2]/*", ["day/run[2]/d.log"]),
        ("odd", ["odd/{rank} <x>.log"]),
    ],
)
def test_what_exists_is_literal_and_the_rest_is_a_glob(pattern, found):
    assert expand_patterns([pattern], ()) == found


@pytest.mark.parametrize("pattern", ["run[1]/b.log", "run*", "~nobody-at-all/a.log", "/no/such/*"])
def test_no_match_is_an_error(pattern):
    with pytest.raises(ConfigError, match="matches no file"):
        expand_patterns([pattern], ())


@pytest.mark.parametrize("pattern", ["run2", "run2/*.log", "run2/**"])
def test_broken_links_are_kept_for_their_reader_to_list(tmp_path, pattern):
    (tmp_path / "run2/gone.log").symlink_to("nowhere")
    (tmp_path / "run2/loop.log").symlink_to("loop.log")
    assert expand_patterns([pattern], ()) == ["run2/c.log", "run2/gone.log", "run2/loop.log"]
