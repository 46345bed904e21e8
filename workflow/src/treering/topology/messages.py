"""Find NCCL's messages in any output, and tell which thread wrote each."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from treering.core.errors import InputError, Problem
from treering.core.streams import LogLines, clean_line

_TAG = re.compile(r"(NCCL|TREERING) (INFO|WARN) ")
# A warning adds `file:line`, a plugin's `signature:line`, and later releases `(function)`.
_ORIGIN = re.compile(r":(\d+):(\d+) \[(-?\d+)\] (?:[^\[\]]*:\d+ (?:\(\S*\) )?)?$")
_HOST = re.compile(r"[\w.-]{1,253}$", re.ASCII)
# Frameworks print the version that they were built against, but without the build's suffix.
_BANNER = re.compile(r"\b(NCCL version \d+\.\d+\.\d+\+|RCCL version\s*:?\s*\d+\.\d+\.\d+)")
_RAY_SUFFIX = re.compile(r" \[repeated \d+x across cluster\].*")
_MOST_GUESSED_AMONG = 64
_WELL_KNOWN = 3  # Lines that a host name needs before it overrules a shorter one.


class Writer(NamedTuple):
    host: str
    pid: int | None
    tid: int | None


_UNKNOWN = Writer("unknown", None, None)


class Message(NamedTuple):
    level: str  # INFO or WARN; VERSION for a bare banner; TORN if the prefix is damaged.
    text: str
    writer: Writer
    device: int | None  # The thread's current device, which is not its rank.
    own_tag: bool
    line: int
    prefix_chars: int
    ended: bool  # It stops at a line end, and not at another message or the end of the file.


class MessageFinder:
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems
        self.hosts_of_pid: dict[str, Counter[str]] = defaultdict(Counter)

    def read_file(self, path: str) -> Iterator[Message]:
        lines, found, thinned = LogLines(path), False, False
        for number, raw in lines:
            if "CCL " not in raw and "TREERING " not in raw:
                continue
            line = clean_line(raw)
            if " across cluster]" in line:
                line = _RAY_SUFFIX.sub("", line)
                if not thinned and _TAG.search(line):
                    thinned = True
                    cause = "Ray has dropped NCCL lines as repeats; run with RAY_DEDUP_LOGS=0"
                    self.problems.append(Problem(path, number, cause))
            if tags := list(_TAG.finditer(line)):
                found = True
                yield from self._split(line, tags, number, lines.unended_line != number)
            elif banner := _BANNER.search(line):
                yield Message("VERSION", banner[0], _UNKNOWN, None, False, number, 0, True)
        if lines.damage:
            self.problems.append(Problem(path, None, f"{lines.damage}; the rest is lost"))
        elif not found:
            raise InputError(path, "holds no NCCL INFO line; run the job with NCCL_DEBUG=INFO")

    def _split(
        self, line: str, tags: list[re.Match[str]], number: int, ended: bool
    ) -> Iterator[Message]:
        """Lines of several processes can be glued together, so each ends at the next prefix."""
        prefixes = [self._prefix(line, tag.start(), glued=tag is not tags[0]) for tag in tags]
        for index, (tag, (writer, device, start)) in enumerate(zip(tags, prefixes, strict=True)):
            is_last = index == len(tags) - 1
            text = line[tag.end() : None if is_last else prefixes[index + 1][2]]
            own_tag, whole = tag[1] == "TREERING", ended and is_last
            # Among messages that have a prefix, one without could be filed under the wrong rank.
            is_torn = tag[2] == "INFO" and writer is _UNKNOWN and (index or self.hosts_of_pid)
            level = "TORN" if is_torn else tag[2]
            yield Message(level, text, writer, device, own_tag, number, tag.end() - start, whole)

    def _prefix(self, line: str, end: int, *, glued: bool) -> tuple[Writer, int | None, int]:
        """The writer, its device, and where the prefix starts."""
        origin = _ORIGIN.search(line, max(0, end - 400), end)
        word = origin and _HOST.search(line, line.rfind(" ", 0, origin.start()) + 1, origin.start())
        if not origin or not word:
            return _UNKNOWN, None, end
        if glued and origin[1] not in self.hosts_of_pid:
            return _UNKNOWN, None, word.start()
        known = self.hosts_of_pid[origin[1]]
        host = word[0] if word[0] in known else _mend_host(word[0], known, glued=glued)
        known[host] += 1
        writer = Writer(sys.intern(host), int(origin[1]), int(origin[2]))
        return writer, int(origin[3]), origin.start() - min(len(host), len(word[0]))


def _mend_host(word: str, known: Counter[str], *, glued: bool) -> str:
    """Other output can be glued to the start of a host name, or cut that start off.

    `known` are the hosts seen with the same pid, which in containers can be many.
    """
    if len(known) > _MOST_GUESSED_AMONG:
        return next((word[at:] for at in range(len(word)) if word[at:] in known), word)
    likely = [
        host
        for host, lines in known.items()
        if word.endswith(host)
        or (lines >= _WELL_KNOWN and host.endswith(word))
        or (glued and host[-1] == word[-1])
    ]
    return max(likely, key=lambda host: SequenceMatcher(a=host, b=word).ratio(), default=word)
