"""Rules that hold for the whole library. pyproject.toml has those about its layers."""

import ast
import subprocess
import sys

import pytest

import treering
from support.workflow import ROOT
from treering.core.home import PACKAGE_DIR


def modules_loaded_by(modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_every_public_name_loads_and_is_documented():
    for name in treering.__all__:
        assert getattr(treering, name).__doc__


@pytest.mark.slow
def test_the_library_loads_neither_torch_nor_snakemake_until_it_needs_them():
    modules = [
        f"treering.{file.parent.name}.{file.stem}"
        for file in PACKAGE_DIR.glob("*/[!_]*.py")
        if file.parent.name != "pytorch"
    ]
    assert modules_loaded_by(modules).isdisjoint({"torch", "snakemake"})


def test_reading_the_snakefile_loads_no_heavy_library():
    loaded = modules_loaded_by(["treering.orchestration.config", "treering.orchestration.start"])
    assert loaded.isdisjoint({"pandas", "scipy", "matplotlib", "torch"})


@pytest.mark.parametrize("folder", ["workflow/src", "scripts", "tests"])
def test_no_variable_has_a_name_that_says_nothing(folder):
    places = [
        f"{file}:{node.lineno}"
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Name) and node.id in ("own", "each")
    ]
    assert places == []
