"""A digest of the library code behind a script, since Snakemake does not follow imports."""

import ast
import hashlib
import re
from functools import cache
from pathlib import Path

from treering.core.home import PACKAGE_DIR, WORKFLOW_DIR

_IMPORT = re.compile(r"^ *from treering\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Files that a module reads, and that shape results as its code does.
_DATA = {"prior.py": "*.json", "render.py": "*.j2"}


@cache
def _imports(file: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(file.read_text("utf-8")):
        base = PACKAGE_DIR.joinpath(*module.split("."))
        submodules = (base / f"{name}.py" for name in re.findall(r"\w+", names))
        found += [path for path in (base.with_suffix(".py"), *submodules) if path.is_file()]
    return found


def modules_behind(file: Path) -> list[Path]:
    found = [file]
    for module in found:
        found += [path for path in dict.fromkeys(_imports(module)) if path not in found]
    return sorted(found[1:])


@cache
def _digest(module: Path) -> bytes:
    """Of the syntax tree, so that a comment or a new layout repeats nothing."""
    digest = hashlib.sha256(ast.dump(ast.parse(module.read_bytes())).encode())
    for data in sorted(module.parent.glob(_DATA[module.name])) if module.name in _DATA else []:
        digest.update(data.read_bytes())
    return digest.digest()


def code_digest(script: str) -> str:
    modules = modules_behind(WORKFLOW_DIR / "scripts" / f"{script}.py")
    return hashlib.sha256(b"".join(map(_digest, modules))).hexdigest()[:12]
