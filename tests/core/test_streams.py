import bz2
import gzip
import lzma
import zipfile

import pytest

from treering import InputError
from treering.core.streams import LogLines, read_text, zstd

PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress]


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_lines_are_numbered_as_grep_numbers_them(write, pack, encoding):
    lines = LogLines(write(pack("one\r\n10%\r20%\nthré".encode(encoding))))
    assert list(lines) == [(1, "one"), (2, "10%"), (2, "20%"), (3, "thré")]
    assert lines.unended_line == 3


@pytest.mark.parametrize("pack", PACKERS)
def test_the_content_tells_the_compression_and_not_the_name(write, pack):
    assert read_text(write(pack(b"one") + pack(b" two"), "log.gz")) == "one two"


@pytest.mark.parametrize("zeros", [2, 7, 5000])
def test_a_log_that_was_truncated_under_its_writer_is_not_taken_for_utf_16(write, zeros):
    assert read_text(write(bytes(zeros) + b"one line")).lstrip("\0") == "one line"


def test_a_byte_that_is_not_utf_8_spoils_only_itself(write):
    assert read_text(write("# café\nstrict: true".encode("cp1252"))) == "# caf\ufffd\nstrict: true"


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, zstd.compress])
def test_an_archive_that_is_cut_short_keeps_its_beginning_and_says_so(write, pack):
    packed = pack("".join(f"line {number}\n" for number in range(40_000)).encode())
    lines = LogLines(write(packed[:-20]))
    assert len(list(lines)) > 30_000
    assert "damaged or cut short" in lines.damage


def test_a_zip_archive_is_refused_with_a_way_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs", "w") as archive:
        archive.writestr("a.log", "text")
    with pytest.raises(InputError, match="is a zip archive; unpack it"):
        read_text(tmp_path / "logs")
