"""Find the files that a config's paths, folders and glob patterns stand for."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from treering.config.errors import ConfigError, Key


def expand_patterns(patterns: Sequence[str], key: Key) -> list[str]:
    """The files of several patterns, in order. One that several match is listed once."""
    files: dict[str, str] = {}
    for index, pattern in enumerate(patterns):
        for file in expand_pattern(pattern, (*key, index)):
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def expand_pattern(pattern: str, key: Key) -> list[str]:
    """The sorted files of one path, folder or glob. Raises ConfigError about `key` if none.

    A broken link counts as a file, so that its reader lists it as a problem.
    """
    for reading in glob_readings(pattern):
        if files := sorted(set(_matching_files(reading))):
            return files
    is_absolute = pattern.startswith(("/", "~"))
    hint = "" if is_absolute else f"; relative paths start at {Path.cwd()}"
    raise ConfigError((key, f"{pattern!r} matches no file{hint}"))


def glob_readings(pattern: str) -> Iterator[str]:
    """The globs that a pattern can mean, in order. What exists, such as `run[1]`, is literal."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111 (Path raises for an unknown user.)
    for text in dict.fromkeys([expanded, expanded.replace("\\", "/")]):  # As typed on Windows.
        path = Path(text)
        existing = next(filter(os.path.lexists, [path, *path.parents]), Path())
        literal = Path(glob.escape(str(existing)))
        rest = str(path.relative_to(existing))
        yield str(literal / rest)
        if "[" in rest:
            yield str(literal / rest.replace("[", "[[]"))  # As in `*/run[1]/*.log`.


def _matching_files(reading: str) -> Iterator[str]:
    """A folder that is named without a glob stands for the visible files directly in it."""
    for match in map(Path, glob.glob(reading, recursive=True)):  # noqa: PTH207
        if _is_input(match):
            yield str(match)
        elif glob.escape(str(match)) == reading:
            children = map(Path, glob.glob(f"{reading}/*"))  # noqa: PTH207
            yield from map(str, filter(_is_input, children))


def _is_input(path: Path) -> bool:
    """Whether it is a file or a broken link, and not a folder or a pipe."""
    return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113
