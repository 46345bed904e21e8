import gzip
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treering
from treering import InputError
from treering.core.files import atomic_path, read_json, write_json
from treering.core.groups import format_group, parse_group
from treering.core.home import PACKAGE_DIR
from treering.core.phrases import duration, numbered
from treering.core.sizes import format_size, parse_size
from treering.core.streams import LogLines, zstd
from treering.core.tables import OPTIONAL_INT, TEXT, Migration, Table, rows_of

NAMES = Table("names", name=TEXT, count=OPTIONAL_INT)


@pytest.mark.parametrize(
    ("text", "size"),
    [(4, 4), ("4K", 4096), ("1MiB", 2**20), ("1 mib", 2**20), ("1G", 2**30), ("1.5 kb", 1536)],
)
def test_sizes_are_powers_of_1024(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "-4", "4 apples", "1,024", "0.5", True])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="not a"):
        parse_size(text)


def test_numbers_read_well():
    assert [format_size(n) for n in (4, 1023.9, 1536, 2**30)] == [
        "4 B",
        "1 KiB",
        "1.5 KiB",
        "1 GiB",
    ]
    assert [duration(t) for t in (0.185, 999.7, 2.5e6)] == ["185 ns", "1 ms", "2.5 s"]
    assert numbered("rank", [3, 0, 1, 2, 7]) == "ranks 0-3 and 7"


@given(st.sets(st.integers(0, 200), min_size=1))
def test_a_group_survives_its_short_form(ranks):
    assert list(parse_group(format_group(ranks))) == sorted(ranks)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_any_text_survives_a_csv(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    NAMES.write(NAMES.from_tuples([(text, None), ("NA", 3)]), path)
    assert rows_of(NAMES.read(path)) == [{"name": text, "count": None}, {"name": "NA", "count": 3}]


def test_a_formula_stays_text_in_a_spreadsheet(tmp_path):
    NAMES.write(NAMES.from_tuples([("=SUM(A1)", -1)]), tmp_path / "names.csv")
    assert (tmp_path / "names.csv").read_text().splitlines()[1] == "'=SUM(A1),-1"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    Table(
        "names", [Migration(adds="count", upgrade=lambda stored: stored)], **NAMES.column_types
    ).write(NAMES.from_tuples([("a", 1)]), tmp_path / "t.parquet")
    write_json({}, tmp_path / "t.json", version=2)
    with pytest.raises(InputError, match="format version 2"):
        NAMES.read(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="format version 2"):
        read_json(tmp_path / "t.json", version=1)


def test_a_strangers_parquet_is_refused(tmp_path):
    pq.write_table(pa.table({"name": ["a"], "count": [1]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="not a treering names table"):
        NAMES.read(tmp_path / "t.parquet")


def test_a_failed_write_keeps_the_old_file(write):
    path = write("old")
    with pytest.raises(OSError, match="full"), atomic_path(path) as partial:
        partial.write_text("half")
        raise OSError("the disk is full")
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_lines_are_numbered_as_grep_numbers_them(write, pack, encoding):
    lines = LogLines(write(pack("one\r\n10%\r20%\nthré".encode(encoding))))
    assert list(lines) == [(1, "one"), (2, "10%"), (2, "20%"), (3, "thré")]
    assert lines.unended_line == 3


def test_every_public_name_loads():
    assert all(getattr(treering, name).__doc__ for name in treering.__all__)


def test_only_measuring_code_and_the_pytorch_package_import_torch():
    modules = [
        ".".join(p.relative_to(PACKAGE_DIR).with_suffix("").parts)
        for p in PACKAGE_DIR.glob("*/[!_]*.py")
    ]
    imports = "; ".join(f"import treering.{m}" for m in modules if not m.startswith("pytorch"))
    check = "import sys; assert not {'torch', 'snakemake'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", f"{imports}; {check}"]).returncode == 0
