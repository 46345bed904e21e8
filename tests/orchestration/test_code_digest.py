"""The re-run digest covers exactly the modules that a script can import."""

import pytest

from treering.core.home import PACKAGE_DIR
from treering.orchestration.code_digest import imported_files


def imported_by(script):
    return {file.relative_to(PACKAGE_DIR).as_posix() for file in imported_files(script)}


@pytest.mark.parametrize(
    "source",
    [
        "from treering.topology.double_tree import double_binary_tree",
        "from treering.topology import (\n    double_tree as tree,  # A comment).\n)",
        "import os, treering.topology.double_tree",
        "from treering import double_binary_tree",
        "def later():\n    try:\n        pass\n    finally:\n"
        "        import treering.topology.double_tree",
    ],
)
def test_every_way_to_import_a_module_is_followed_with_its_packages(write, source):
    files = imported_by(write(source, "script.py"))
    assert {"__init__.py", "topology/__init__.py", "topology/double_tree.py"} <= files
    assert "core/tables.py" in files  # Imported in turn.
    assert "traces/ingest.py" not in files


def test_importing_the_package_itself_reaches_every_public_name(write):
    assert "traces/ingest.py" in imported_by(write("import treering", "script.py"))


@pytest.mark.parametrize(
    "source",
    [
        '"""\nfrom treering.core.tables import Table\n"""',
        "if TYPE_CHECKING:\n    from treering.core.tables import Table",
        "import treerings.core.tables",
    ],
)
def test_what_never_runs_or_is_not_ours_is_not_followed(write, source):
    assert imported_by(write(source, "script.py")) == set()
