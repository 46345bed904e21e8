"""A digest of the library code that a script imports.

Snakemake does not follow imports. So each analysis rule takes this digest as a parameter, and
runs again when code that it depends on has changed.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treering import PUBLIC_MODULES
from treering.core.home import PACKAGE_DIR, WORKFLOW_DIR

# Files beside a module that shape results as code does: fitted constants, tables and templates.
_DATA_SUFFIXES = (".json", ".csv", ".j2", ".toml")


class _Module(NamedTuple):
    imports: set[Path]
    digest: bytes


def code_digest(script: str) -> str:
    modules = imported_files(WORKFLOW_DIR / "scripts" / f"{script}.py")
    digests = [_read_module(module).digest for module in modules]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def imported_files(file: Path) -> list[Path]:
    """The library's source files that `file` imports, directly or through others."""
    found: set[Path] = set()
    unvisited = [file]
    while unvisited:
        new_files = _read_module(unvisited.pop()).imports - found
        found |= new_files
        unvisited += new_files
    return sorted(found)


@cache
def _read_module(file: Path) -> _Module:
    """The tree is not kept, since Python's garbage collector would search it again and again."""
    source = file.read_text("utf-8")
    tree = ast.parse(source)
    imports = {found for name in _imported_names(tree, file) for found in _source_files(name)}
    # Comments and layout do not change the syntax tree.
    digest = hashlib.sha256(ast.dump(tree).encode())
    for data_file in _data_files(file.parent):
        if f'"{data_file.name}"' in source:
            digest.update(data_file.read_bytes())
    return _Module(imports, digest.digest())


@cache
def _data_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix in _DATA_SUFFIXES)


def _imported_names(node: ast.AST, file: Path) -> Iterator[str]:
    """The dotted names that the code under `node` can import when it runs."""
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                yield alias.name
                if alias.name == "treering":  # Any public name may be used through it.
                    yield from PUBLIC_MODULES.values()
        case ast.ImportFrom(names=aliases):
            module = _absolute_module(node, file)
            for alias in aliases:
                yield f"{module}.{alias.name}"
                if module == "treering" and alias.name in PUBLIC_MODULES:
                    yield PUBLIC_MODULES[alias.name]
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=statements):
            for statement in statements:
                yield from _imported_names(statement, file)
        case ast.expr():
            pass  # No import statement can stand inside an expression.
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _imported_names(child, file)


def _absolute_module(statement: ast.ImportFrom, file: Path) -> str:
    """The module that `from ... import` names, also if it is relative."""
    if not statement.level:
        return statement.module or ""
    package = file.parents[statement.level - 1].relative_to(PACKAGE_DIR.parent)
    return ".".join(filter(None, [*package.parts, statement.module]))


@cache
def _source_files(dotted_name: str) -> list[Path]:
    """The files that Python runs to import a name: each package's __init__.py, and the module."""
    top_package, *parts = dotted_name.split(".")
    if top_package != "treering":
        return []
    candidates = []
    for depth in range(len(parts) + 1):
        path = PACKAGE_DIR.joinpath(*parts[:depth])
        candidates += [path / "__init__.py", path.with_suffix(".py")]
    return [file for file in candidates if file.is_file()]
