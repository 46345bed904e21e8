"""Open a file whatever it was packed with and encoded in."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import zstandard

from treering.core.errors import InputError, StrPath

_BLOCK_BYTES = 1 << 20
MAX_LINE_CHARS = 1 << 24
_COLOUR_CODE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\([A-Z])")
_STRAY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufeff\ufffd]")
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zstandard.ZstdError)


class Unpacked(io.RawIOBase):
    """The unpacked bytes of a file. A damaged archive ends early and says why in `damage`."""

    def __init__(self, packed: IO[bytes], source: Any) -> None:
        self._packed = packed
        self._source = source
        self.damage: str | None = None

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        pieces: list[bytes] = []
        missing = size if size >= 0 else 1 << 62
        try:
            # Piece by piece, so that what precedes the damage is kept.
            while missing and self.damage is None:
                piece = self._source.read1(min(missing, _BLOCK_BYTES))
                if not piece:
                    break
                pieces.append(piece)
                missing -= len(piece)
        except _DAMAGE as error:
            what = "data" if self._source is self._packed else "compressed data"
            self.damage = f"the {what} is damaged or cut short ({error})"
        return b"".join(pieces)

    @property
    def packed_position(self) -> int:
        return self._packed.tell()


@contextmanager
def open_unpacked(path: StrPath) -> Iterator[Unpacked]:
    """Tell gzip, zstd, bzip2 and xz by their first bytes, since names lie."""
    with ExitStack() as stack:
        try:
            packed = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise InputError(path, f"cannot be opened: {error.strerror}") from None
        magic = packed.peek(4)[:4]
        source: Any = packed
        if magic[:2] == b"\x1f\x8b":
            source = stack.enter_context(gzip.GzipFile(fileobj=packed))
        elif magic == b"\x28\xb5\x2f\xfd":
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            source = stack.enter_context(reader)
        elif re.fullmatch(rb"BZh[1-9]", magic):
            source = stack.enter_context(bz2.BZ2File(packed))
        elif magic == b"\xfd7zX":
            source = stack.enter_context(lzma.LZMAFile(packed))
        elif magic == b"PK\x03\x04":
            raise InputError(path, "is a zip archive; unpack it, or use gzip or zstd")
        yield Unpacked(cast(IO[bytes], packed), source)


def detect_encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a byte order mark, UTF-16 text still has a zero in every second byte.
    even, odd = head[0:256:2], head[1:256:2]
    if odd and odd.count(0) > 0.8 * len(odd) and 0 not in even:
        return "utf-16-le"
    if odd and even.count(0) > 0.8 * len(even) and 0 not in odd:
        return "utf-16-be"
    return "utf-8-sig"


def read_text(path: StrPath) -> str:
    """The whole of a small file."""
    with open_unpacked(path) as stream:
        data = stream.read()
    if stream.damage:
        raise InputError(path, stream.damage)
    return data.decode(detect_encoding(data), errors="replace")


class LogLines:
    """The numbered lines of a log of any size, without their line ends.

    Numbers are those of `grep -n`: a bare carriage return parts lines but does not count.
    After iterating, `unended_line` is the number of a last line that has no line end, and
    `damage` says why a compressed file stopped early.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self.damage: str | None = None
        self.unended_line: int | None = None

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number, rest = 1, ""
        for block in self._blocks():
            lines = (rest + block).split("\n")
            rest = lines.pop()
            if "\r" in block or (lines and "\r" in lines[0]):
                for at, line in enumerate(lines, number):
                    yield from ((at, part) for part in line.rstrip("\r").split("\r"))
            else:
                yield from enumerate(lines, number)
            number += len(lines)
            if len(rest) > MAX_LINE_CHARS:
                *redrawn, rest = rest.split("\r")  # A progress bar, or old Mac line ends.
                yield from ((number, part) for part in redrawn)
                if len(rest) > MAX_LINE_CHARS:
                    cause = f"has a line of over {MAX_LINE_CHARS:,} characters, so it is not a log"
                    raise InputError(self.path, cause, number)
        *ended, rest = rest.split("\r")
        yield from ((number, part) for part in ended)
        if rest:
            self.unended_line = number
            yield number, rest

    def _blocks(self) -> Iterator[str]:
        with open_unpacked(self.path) as stream:
            block = stream.read(_BLOCK_BYTES)
            decoder = codecs.getincrementaldecoder(detect_encoding(block))(errors="replace")
            while block:
                yield decoder.decode(block)
                block = stream.read(_BLOCK_BYTES)
            self.damage = stream.damage


def clean_line(line: str) -> str:
    """Remove colour codes, stray bytes, and the JSON in which Docker stores a line."""
    if line.startswith('{"log":"'):
        with suppress(ValueError):
            line = str(json.loads(line)["log"]).rstrip("\r\n")
    if line.isascii() and line.isprintable():
        return line
    return _STRAY.sub("", _COLOUR_CODE.sub("", line)).replace("\xa0", " ")
