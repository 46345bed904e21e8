"""Stream the events of a trace of any size, in any whitespace layout, damaged or not.

The buffer is cut at what looks like the gap between two events and decoded as one array. A cut
inside a string or a nested value fails to decode, as damage does. Then the window halves until a
single event is left, which is read with care.
"""

import codecs
import json
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from treering.core.errors import InputError, StrPath
from treering.core.sizes import format_size
from treering.core.streams import Unpacked, detect_encoding, open_unpacked
from treering.traces.events import Event, decode_events, decode_one

CHUNK_BYTES = 1 << 18
MAX_EVENT_BYTES = 16 << 20
MAX_METADATA_BYTES = 64 << 20  # On each side of the events.
MAX_UNPACK_RATIO = 500  # Applies from _RATIO_FLOOR_BYTES on.
_RATIO_FLOOR_BYTES = 128 << 20
_PROGRESS_SECONDS = 10.0

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_GAP = re.compile(rb"\}\s*,\s*\{")
_SEPARATOR = re.compile(rb"[\s,]*")
_END_OF_DAMAGE = re.compile(
    rb'\}(?=\s*,\s*\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|bp)"|\s*,?\s*\]\s*(?:,\s*"\w+"\s*:|\}))'
)
_LENIENT = json.JSONDecoder(strict=False)

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Tally:
    """How often something happened, and at which byte it did first."""

    count: int = 0
    first_offset: int = 0

    def add(self, offset: int) -> None:
        self.first_offset = self.first_offset if self.count else offset
        self.count += 1


class EventStream:
    """Iterate for lists of events. The attributes and `metadata` are complete afterwards."""

    def __init__(self, path: StrPath, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.path = path
        self.mended, self.skipped = Tally(), Tally()
        self.truncated = False
        self.damage: str | None = None
        self._chunk_bytes = chunk_bytes
        self._blocks: Iterator[bytes] = iter(())
        self._buffer = b""
        self._position = 0
        self._dropped = 0  # Bytes before the buffer.
        self._outside = ""  # The text before and after the events.

    def __iter__(self) -> Iterator[list[Event]]:
        with open_unpacked(self.path) as stream:
            self._blocks = self._read_blocks(stream)
            try:
                self._read_head()
                yield from self._read_events()
            except RecursionError:
                raise self._error("an event is nested deeper than about 1,000 levels") from None
            self._read_tail()
            self.damage = stream.damage

    def metadata(self, key: str) -> Any:
        """A top-level value. Read singly, since its neighbours may be invalid JSON."""
        match = re.search(rf'"{key}"\s*:\s*', self._outside)
        try:
            return _LENIENT.raw_decode(self._outside, match.end())[0] if match else None
        except (ValueError, RecursionError):
            return None

    def line_at(self, offset: int) -> int:
        """Counted in a second pass, so that sound files do not pay for it."""
        line = 1
        with open_unpacked(self.path) as stream:
            for block in self._read_blocks(stream):
                line += block.count(b"\n", 0, offset)
                offset -= len(block)
                if offset <= 0:
                    break
        return line

    def _error(self, cause: str) -> InputError:
        return InputError(self.path, cause, self.line_at(self._dropped + self._position))

    def _read_blocks(self, stream: Unpacked) -> Iterator[bytes]:
        packed_bytes, unpacked_bytes = Path(self.path).stat().st_size, 0
        block = stream.read(max(self._chunk_bytes, 256))
        encoding = detect_encoding(block)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        reported = time.monotonic()
        while block:
            unpacked_bytes += len(block)
            if unpacked_bytes > max(_RATIO_FLOOR_BYTES, MAX_UNPACK_RATIO * stream.packed_position):
                cause = f"unpacks to over {MAX_UNPACK_RATIO} times its size, which no trace does"
                raise InputError(self.path, cause)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                reported, share = time.monotonic(), stream.packed_position / packed_bytes
                logger.info("%s: %.0f%% read", self.path, 100 * share, extra={"progress": True})
            yield block if encoding.startswith("utf-8") else decoder.decode(block).encode()
            block = stream.read(self._chunk_bytes)

    def _fill(self, wanted: int) -> bool:
        """Have `wanted` unread bytes in the buffer. False if the file ends first."""
        available = len(self._buffer) - self._position
        if available >= wanted:
            return True
        pieces = [self._buffer[self._position :]]
        for block in self._blocks:
            pieces.append(block)
            available += len(block)
            if available >= wanted:
                break
        self._dropped += self._position
        self._buffer, self._position = b"".join(pieces), 0
        return available >= wanted

    def _read_head(self) -> None:
        wanted = 4096
        self._fill(wanted)
        opening = self._buffer.removeprefix(codecs.BOM_UTF8).lstrip()
        if re.match(rb"\[\s*\{", opening):  # The bare array of the profiler before Kineto.
            self._position = self._buffer.index(b"[") + 1
            return
        if not opening.startswith(b"{"):
            cause = "it does not start with a JSON object" if opening else "it is empty"
            raise InputError(self.path, f"is not a profiler trace: {cause}")
        has_more = True
        while not (match := _EVENTS_KEY.search(self._buffer)):
            if not has_more or wanted >= MAX_METADATA_BYTES:
                scope = f" in its first {format_size(MAX_METADATA_BYTES)}" if has_more else ""
                raise InputError(
                    self.path, f"is not a profiler trace: it has no traceEvents{scope}"
                )
            wanted *= 4
            has_more = self._fill(wanted)
        self._outside = self._buffer[: match.start()].decode(errors="replace")
        self._position = match.end()

    def _read_tail(self) -> None:
        if self.truncated:
            return
        if self._fill(MAX_METADATA_BYTES):
            raise self._error(f"over {format_size(MAX_METADATA_BYTES)} follow the events")
        tail = self._buffer[self._position :].decode(errors="replace")
        self.truncated = bool(self._outside) and not tail.rstrip("\0 \t\r\n").endswith("}")
        self._outside += tail

    def _read_events(self) -> Iterator[list[Event]]:
        window = self._chunk_bytes
        while True:
            self._fill(window)
            if (gap := self._last_gap(window)) is None:
                event = self._read_one()
                if event is None:
                    return
                yield event
                window = min(self._chunk_bytes, 2 * window + 64)
                continue
            try:
                batch = memoryview(self._buffer)[self._position : gap.start() + 1]
                events = decode_events(b"".join((b"[", batch, b"]")))
            except (msgspec.DecodeError, UnicodeDecodeError):
                window = (gap.start() - self._position) // 2
                continue
            self._position, window = gap.end() - 1, min(self._chunk_bytes, 2 * window)
            yield events

    def _last_gap(self, window: int) -> re.Match[bytes] | None:
        end = self._position + window
        while (end := self._buffer.rfind(b"}", self._position, end)) >= 0:
            if gap := _GAP.match(self._buffer, end):
                return gap
        return None

    def _read_one(self) -> list[Event] | None:
        """The next event, an empty list if it had to be skipped, or None after the last."""
        if not self._skip_separator():
            self.truncated = True
            return None
        if self._buffer.startswith(b"]", self._position):
            self._position += 1
            return None
        if (length := self._sound_length()) is None:
            length = self._damaged_length()
        if not length:
            self.truncated = True
            return None
        offset = self._dropped + self._position
        event, mended = decode_one(self._buffer[self._position : self._position + length])
        self._position += length
        if event is None or mended:
            (self.mended if event else self.skipped).add(offset)
        self._skip_separator()
        return [event] if event else []

    def _skip_separator(self) -> bool:
        while self._fill(1):
            match = _SEPARATOR.match(self._buffer, self._position)
            self._position = match.end() if match else self._position
            if self._position < len(self._buffer):
                return True
        return False

    def _growing_windows(self) -> Iterator[bytes]:
        size = 4096
        while size <= MAX_EVENT_BYTES:
            has_more = self._fill(size)
            yield self._buffer[self._position : self._position + size]
            if not has_more:
                return
            size *= 4
        raise self._error(f"an event is larger than {format_size(MAX_EVENT_BYTES)}")

    def _sound_length(self) -> int | None:
        """0 if the file ends inside an event that is sound so far, and None if it is damaged."""
        is_cut = False
        for window in self._growing_windows():
            try:
                # In Latin-1, characters are bytes.
                return _LENIENT.raw_decode(window.decode("latin-1"))[1]
            except json.JSONDecodeError as error:
                in_string = error.msg.startswith("Unterminated")
                if not in_string and error.pos <= len(window) - 16:
                    return None
                is_cut = in_string or b"}" not in window[error.pos :]
            except ValueError:  # A number with thousands of digits.
                return None
        return 0 if is_cut else None

    def _damaged_length(self) -> int | None:
        for window in self._growing_windows():
            if match := _END_OF_DAMAGE.search(window):
                return match.end()
        return None
