"""Find the files that the paths given to `treering check` stand for, and unpack archives."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from treering.config.patterns import glob_readings
from treering.core.archives import Allowance, is_archive, unpack
from treering.core.errors import InputError, Problem, StrPath

_MAX_ARCHIVE_DEPTH = 3  # An archive of archives is common. More may be one that holds itself.


class Inputs:
    """The user's files. Those in archives are copied under `work_dir`."""

    def __init__(self, paths: Iterable[StrPath], work_dir: Path) -> None:
        self.files: list[str] = []
        self.problems: list[Problem] = []
        self.skipped: list[Problem] = []  # Folders that hold no input.
        self._work_dir = work_dir
        self._allowance = Allowance.for_folder(work_dir)
        self._archive_of: dict[str, str] = {}  # By the folder that it was unpacked into.
        self._seen: set[str] = set()
        for path in paths:
            for match in _matches(os.fspath(path)):
                for file in self._walk(match):
                    self._add(file, depth=0)

    def shown(self, text: str) -> str:
        """Replace each temporary path in a text by ARCHIVE/MEMBER."""
        if self._work_dir.name not in text:
            return text
        # The longest first, since one archive's name may begin with another's.
        for folder in sorted(self._archive_of, key=len, reverse=True):
            text = text.replace(folder, self._archive_of[folder])
        # What is left was shortened by a stage, or is a folder above an archive.
        parent = re.escape(f"{self._work_dir.parent}/")
        return re.sub(rf"({parent})?{re.escape(self._work_dir.name)}(/\d+)?", "", text)

    def shown_in(self, value: Any) -> Any:
        """Apply `shown` to every text in a JSON value."""
        if isinstance(value, dict):
            return {key: self.shown_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.shown_in(item) for item in value]
        return self.shown(value) if isinstance(value, str) else value

    def _walk(self, path: Path) -> Iterator[str]:
        """Yield the visible files at or under a path, each once however many links lead to it."""
        real_path = os.path.realpath(path)
        if real_path in self._seen:
            return
        self._seen.add(real_path)
        try:
            if path.is_file():
                yield str(path)
            elif not path.is_dir():
                cause = "is a pipe or a device, not a file" if path.exists() else "is a broken link"
                self.problems.append(Problem(str(path), None, cause))
            elif is_results_folder(path):
                cause = "holds treering's own results; give it alone to see its verdict"
                self.skipped.append(Problem(str(path), None, cause))
            else:
                for child in sorted(path.iterdir()):
                    if not child.name.startswith("."):
                        yield from self._walk(child)
        except OSError as error:
            self.problems.append(Problem(str(path), None, f"cannot be opened: {error.strerror}"))

    def _add(self, file: str, depth: int) -> None:
        if not is_archive(file):
            self.files.append(file)
            return
        if depth == _MAX_ARCHIVE_DEPTH:
            cause = f"is an archive within {depth} others; unpack it and give the folder"
            self.problems.append(Problem(file, None, cause))
            return
        # The copy keeps the archive's whole path, since stages name things after folders.
        archive = self.shown(file)
        folder = self._work_dir / str(depth) / os.path.abspath(archive).lstrip("/")  # noqa: PTH100
        self._archive_of[str(folder)] = archive
        try:
            members, problems = unpack(file, folder, self._allowance)
        except InputError as error:
            raise InputError(archive, error.cause) from None
        self.problems += problems
        for member in members:
            self._add(member, depth + 1)


def is_results_folder(path: Path) -> bool:
    """The labels of its raw logs are in its config, so they cannot be judged without that."""
    return (path / "summary.md").is_file() and (path / "logs" / "write_report.log").is_file()


def _matches(pattern: str) -> list[Path]:
    """Raises InputError if there is no match: a verdict on fewer files than meant would mislead."""
    for reading in glob_readings(pattern):
        if matches := glob.glob(reading, recursive=True):  # noqa: PTH207
            return [Path(match) for match in sorted(matches)]
    raise InputError(pattern, "matches no file or folder")
