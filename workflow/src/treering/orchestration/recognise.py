"""Tell from their content which stages read a user's files, and draft a config for them."""

from collections.abc import Iterable, Sequence
from typing import Any

from treering.config.draft import ConfigDraft
from treering.core.errors import InputError, Problem
from treering.core.streams import LogLines, decode, open_unpacked
from treering.orchestration.stage import FileKind
from treering.orchestration.stages import STAGES

_HEAD_BYTES = 1 << 20  # A trace's metadata, which precedes its events, can be this long.
_MAX_LINES_SEARCHED = 2_000_000  # A few seconds of reading.
_MIN_BINARY_SHARE = 0.25  # Of the head. Of random bytes, over 40% are not valid UTF-8.
_FILE_KINDS = [stage.file_kind for stage in STAGES if stage.file_kind]


class UnrecognisedInput(InputError):
    """A file can be opened, but is of no kind that a stage reads."""


def recognise(path: str) -> list[FileKind]:
    """The kinds of input that a file holds. Raises InputError if there is none."""
    with open_unpacked(path) as stream:
        head = decode(stream.read(_HEAD_BYTES)).lstrip()
    for kind in _FILE_KINDS:
        if kind.matches_head and kind.matches_head(head):
            return [kind]
    if not _is_binary(head) and (kinds := _search_lines(path)):
        return kinds
    if stream.damage:
        raise InputError(path, stream.damage)
    if not head:
        raise UnrecognisedInput(path, "is empty")
    *others, last = (kind.description for kind in _FILE_KINDS)
    cause = f"is not a recognised input (expected {', '.join(others)} or {last})"
    raise UnrecognisedInput(path, cause)


def _is_binary(head: str) -> bool:
    """Spares a search through gigabytes of a checkpoint or a core dump."""
    return head.count("\ufffd") > _MIN_BINARY_SHARE * _HEAD_BYTES


def _search_lines(path: str) -> list[FileKind]:
    found = []
    pending = {kind: kind.matches_line for kind in _FILE_KINDS if kind.matches_line}
    for number, line in LogLines(path):
        for kind in [kind for kind, matches in pending.items() if matches(line)]:
            found.append(kind)
            del pending[kind]
        if not pending or number > _MAX_LINES_SEARCHED:
            break
    return found


def companions_of(kind: FileKind, files: Iterable[str]) -> set[str]:
    """The files that are read along with these, though they are of no kind themselves."""
    return set(filter(None, map(kind.find_companion, files))) if kind.find_companion else set()


def draft_config(paths: Iterable[str]) -> tuple[dict[str, Any], Sequence[Problem]]:
    """A config for these files, and why any of them was left out."""
    draft = ConfigDraft()
    files_by_kind: dict[FileKind, list[str]] = {kind: [] for kind in _FILE_KINDS}
    for path in paths:
        try:
            for kind in recognise(path):
                files_by_kind[kind].append(path)
        except InputError as error:
            draft.left_out.append(error.as_problem())
    companions = set()
    for kind, files in files_by_kind.items():
        if files:
            kind.add_entries(files, draft)
            companions |= companions_of(kind, files)
    left_out = [problem for problem in draft.left_out if problem.file not in companions]
    keys = [stage.section.key for stage in STAGES]
    return {key: draft.sections[key] for key in keys if draft.sections[key]}, left_out
