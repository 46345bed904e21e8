"""Find the files that a config's paths, folders and glob patterns stand for."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from treering.config.errors import ConfigError, Key

_SNAKEMAKE_WILDCARD = re.compile(r"\{\s*[.\w]+\s*(,.*)?\}")


def expand_patterns(patterns: Sequence[str], key: Key) -> list[str]:
    """The files of several patterns, in order. One that several match is listed once."""
    files: dict[Path, str] = {}
    for index, pattern in enumerate(patterns):
        for file in expand_pattern(pattern, (*key, index)):
            files.setdefault(Path(file).resolve(), file)
    return list(files.values())


def expand_pattern(pattern: str, key: Key) -> list[str]:
    """The sorted files of one path, folder or glob. Raises ConfigError about `key` if none."""
    expanded = str(Path(pattern).expanduser())
    readings = (
        glob.escape(expanded),  # First as a plain name, since `run[1].log` is a pattern too.
        expanded,
        expanded.replace("\\", "/"),  # As typed on Windows.
    )
    for reading in readings:
        if files := sorted(set(_matching_files(reading))):
            _refuse_wildcards(files, key)
            return files
    hint = "" if Path(expanded).is_absolute() else f"; relative paths start at {Path.cwd()}"
    raise ConfigError((key, f"{pattern!r} matches no file{hint}"))


def _matching_files(pattern: str) -> Iterator[str]:
    """A folder that is named without a glob stands for the visible files directly in it."""
    for match in map(Path, glob.glob(pattern, recursive=True)):  # noqa: PTH207
        if match.is_file():
            yield str(match)
        elif match.is_dir() and not glob.has_magic(pattern):
            for path in match.iterdir():
                if path.is_file() and not path.name.startswith("."):
                    yield str(path)


def _refuse_wildcards(files: Sequence[str], key: Key) -> None:
    for file in files:
        if _SNAKEMAKE_WILDCARD.search(file):
            cause = "Snakemake takes a word in { } for a wildcard, so rename it or link to it"
            raise ConfigError((key, f"{file} cannot be an input: {cause}"))
