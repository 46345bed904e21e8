"""Errors in a config, each with its file, line and key."""

import os
from collections.abc import Mapping, Sequence

import yaml

from treering.core.errors import InputError, StrPath, TreeringError
from treering.core.streams import read_text

# The path to a value, such as ("sweeps", "node", "logs", 0).
Key = tuple[str | int, ...]
_YAML_MERGE_KEY = "<<"


class ConfigError(TreeringError):
    """Faults in a config, each a key and an explanation. `locate` adds files and lines."""

    def __init__(self, *faults: tuple[Key, str]) -> None:
        self.faults = faults
        super().__init__("\n".join(f"{_dotted(key)}: {text}" for key, text in faults))

    def locate(self, files: Sequence[StrPath]) -> "InvalidConfigError":
        """The same error with `file:line:` before each fault. Later files override earlier ones."""
        lines_by_file = {file: key_lines(file) for file in reversed(files)}
        return InvalidConfigError(
            files[-1] if files else "config",
            "\n".join(
                f"{_place_of(key, lines_by_file)}{_dotted(key)}: {text}"
                for key, text in self.faults
            ),
        )


class InvalidConfigError(InputError):
    """Each line of its cause names the file and the line of one fault, where they are known."""

    def __str__(self) -> str:
        return self.cause


def _place_of(key: Key, lines_by_file: Mapping[StrPath, Mapping[Key, int]]) -> str:
    """Where a key stands. A key that is not written gets the line of its nearest parent."""
    for depth in range(len(key), 0, -1):
        for file, lines in lines_by_file.items():
            if key[:depth] in lines:
                return f"{os.path.relpath(file)}:{lines[key[:depth]]}: "
    return ""


def _dotted(key: Key) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return text.removeprefix(".") or "config"


def key_lines(path: StrPath) -> dict[Key, int]:
    """The line of each key in a YAML file.

    Raises InputError for a key that stands twice, since YAML would drop the first in silence.
    """
    lines: dict[Key, int] = {}
    visited: set[int] = set()  # An alias can make a node its own child.

    def visit(node: yaml.Node, parent: Key) -> None:
        if id(node) in visited:
            return
        visited.add(id(node))
        for name, line, child in _children(node):
            key = (*parent, name)
            if key in lines and name != _YAML_MERGE_KEY:
                cause = f"{_dotted(key)}: this key is already on line {lines[key]}; merge the two"
                raise InputError(path, cause, line)
            lines[key] = line
            visit(child, key)

    try:
        root = yaml.compose(read_text(path))
    except yaml.YAMLError:
        return {}  # Such as JSON with tabs, which Snakemake has read already.
    if root is not None:
        visit(root, ())
    return lines


def _children(node: yaml.Node) -> list[tuple[str | int, int, yaml.Node]]:
    """The key or index, the line and the node of each item of a mapping or list."""
    if isinstance(node, yaml.MappingNode):
        return [(str(key.value), key.start_mark.line + 1, child) for key, child in node.value]
    if isinstance(node, yaml.SequenceNode):
        return [(index, child.start_mark.line + 1, child) for index, child in enumerate(node.value)]
    return []
