"""Check a config, and explain each error with its file, line and key."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from treering.config.schema import SECTIONS, Config
from treering.core.errors import InputError, StrPath, TreeringError
from treering.core.streams import read_text

Key = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_WILDCARD = re.compile(r"\{\s*[.\w]+\s*(,.*)?\}")


class ConfigError(TreeringError):
    """Raised where the config's files are not at hand; `locate` adds their lines."""

    def __init__(self, *faults: tuple[Key, str]) -> None:
        self.faults = faults
        super().__init__("\n".join(f"{_dotted(key)}: {text}" for key, text in faults))

    def locate(self, files: Sequence[StrPath]) -> TreeringError:
        lines = {file: _key_lines(file) for file in files}
        described = []
        for key, text in self.faults:
            places = (
                f"{os.path.relpath(file)}:{known[key[:depth]]}: "
                for depth in range(len(key), 0, -1)
                for file, known in reversed(lines.items())
                if key[:depth] in known
            )
            described.append(f"{next(places, '')}{_dotted(key)}: {text}")
        return TreeringError("\n".join(described))


def _dotted(key: Key) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return text.removeprefix(".") or "config"


def read_yaml(path: StrPath) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML: {getattr(error, 'problem', error)}"
        raise InputError(path, cause, mark.line + 1 if mark else None) from None
    if not isinstance(document, dict | None):
        raise InputError(path, "must hold keys and values, as in `name: value`", 1)
    return document or {}


def _key_lines(path: StrPath) -> dict[Key, int]:
    """Raises InputError for a key that stands twice, of which YAML would drop the first."""
    lines: dict[Key, int] = {}
    visited: set[int] = set()

    def walk(node: yaml.Node, key: Key) -> None:
        if id(node) in visited or isinstance(node, yaml.ScalarNode):
            return
        visited.add(id(node))
        for index, item in enumerate(node.value):
            label, value = item if isinstance(item, tuple) else (item, item)
            own = (*key, str(label.value) if isinstance(item, tuple) else index)
            if own in lines and own[-1] != "<<":
                cause = f"{_dotted(own)}: this key is already on line {lines[own]}; merge the two"
                raise InputError(path, cause, label.start_mark.line + 1)
            lines[own] = label.start_mark.line + 1
            walk(value, own)

    try:
        root = yaml.compose(read_text(path))
    except yaml.YAMLError:
        return {}  # JSON with tabs, say, which Snakemake has read already.
    if root is not None:
        walk(root, ())
    return lines


def validate(model: type[Model], data: Mapping[str, Any], files: Sequence[StrPath] = ()) -> Model:
    for file in files:
        _key_lines(file)
    try:
        return model.model_validate(_plain(data))
    except ValidationError as error:
        raise ConfigError(*map(_fault, error.errors())).locate(files) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _fault(error: ErrorDetails) -> tuple[Key, str]:
    key = tuple(part for part in error["loc"] if not str(part).startswith(("<", "[")))
    if error["type"] == "key":
        return (*key, *error["ctx"]["key"].split("/")), error["msg"]
    if error["type"] == "missing":
        return key, "this key is required"
    if error["type"] == "value_error":
        return key, error["msg"].removeprefix("Value error, ")
    wanted = "should hold keys and values" if error["type"] in ("model_type", "dict_type") else None
    found = "empty" if error["input"] is None else repr(error["input"])
    return key, f"{wanted or error['msg'].removeprefix('Input ')}, but is {found}"


def load_config(
    given: Mapping[str, Any], files: Sequence[StrPath], default_file: StrPath
) -> Config:
    """The default entries apply only if the user names no section at all."""
    if any(section in given for section in SECTIONS):
        return validate(Config, given, files)
    return validate(Config, {**read_yaml(default_file), **given}, [default_file, *files])


def expand_pattern(pattern: str, key: Key) -> list[str]:
    """The files that a path, a folder or a glob stands for, in order."""
    spelt = str(Path(pattern).expanduser())
    # A name such as `run[1].log` is taken as it is before it is taken as a pattern.
    for candidate in (glob.escape(spelt), spelt, spelt.replace("\\", "/")):
        if found := sorted(set(_files(candidate))):
            if braced := next(filter(_WILDCARD.search, found), None):
                cause = "Snakemake takes a word in { } for a wildcard, so rename it or link to it"
                raise ConfigError((key, f"{braced} cannot be an input: {cause}"))
            return found
    where = "" if Path(spelt).is_absolute() else f"; relative paths start at {Path.cwd()}"
    raise ConfigError((key, f"{pattern!r} matches no file{where}"))


def _files(pattern: str) -> Iterator[str]:
    for match in map(Path, glob.glob(pattern, recursive=True)):  # noqa: PTH207
        inside = match.iterdir() if match.is_dir() and not glob.has_magic(pattern) else [match]
        yield from (str(p) for p in inside if p.is_file() and (p is match or p.name[0] != "."))


def expand_patterns(patterns: Sequence[str], key: Key) -> list[str]:
    files: dict[Path, str] = {}
    for index, pattern in enumerate(patterns):
        for file in expand_pattern(pattern, (*key, index)):
            files.setdefault(Path(file).resolve(), file)
    return list(files.values())
