"""Find NCCL's lines in any output, and file each under the rank and communicator that wrote it."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from treering.core.errors import InputError, Problem, StrPath
from treering.core.streams import LogLines, clean_line
from treering.topology import grammar
from treering.topology.records import DebugLog, Member, Process, WarningSeen

_TAG = re.compile(r"(NCCL|TREERING) (INFO|WARN) ")
_ORIGIN = re.compile(r":(\d+):(\d+) \[(-?\d+)\] (?:\S+ )?$")
_HOST = re.compile(r"[\w.-]{1,253}$", re.ASCII)
_VERSION = re.compile(r"\b([NR]CCL) version\s*:?\s*(\d+\.\d+\.\d+)")
_SETTING = re.compile(r"(NCCL_\w+) set by environment to (.*?)\.?\s*$")
_CHANNEL_COUNT = re.compile(r"(\d+) coll channels")
UNKNOWN_HOST = "unknown"


@dataclass(slots=True)
class _Thread:
    """A thread initialises one communicator at a time, though for several of its ranks."""

    host: str
    pid: int | None
    open: dict[int, Member] = field(default_factory=dict)
    latest: Member | None = None
    model_columns: list[tuple[str, str]] = field(default_factory=list)


class _Message(NamedTuple):
    text: str
    thread: _Thread
    device: int | None
    own_tag: bool
    line: int
    prefix_chars: int
    ended: bool


def parse_debug_logs(paths: Iterable[StrPath]) -> DebugLog:
    """A file that cannot be used becomes a problem of the result."""
    reader = _Reader()
    for path in paths:
        try:
            reader.read_file(str(path))
        except InputError as error:
            reader.log.problems.append(error.as_problem())
    return reader.log


class _Reader:
    def __init__(self) -> None:
        self.log = DebugLog()
        self.file = ""
        self.threads: dict[tuple[str, str, str], _Thread] = {}
        self.hosts_of_pid: dict[str, set[str]] = defaultdict(set)
        self.by_process: dict[tuple[Process, int], list[Member]] = defaultdict(list)
        self.by_address: dict[tuple[Process, str | None], Member] = {}

    def read_file(self, path: str) -> None:
        self.file, self.threads = path, {}
        lines, found = LogLines(path), False
        for number, line in lines:
            if "CCL " in line or "TREERING " in line:
                found |= self._read_line(clean_line(line), number, lines.unended_line != number)
        if lines.damage:
            self.log.problems.append(Problem(path, None, f"{lines.damage}; the rest is lost"))
        elif not found:
            raise InputError(path, "holds no NCCL INFO line; run the job with NCCL_DEBUG=INFO")

    def _read_line(self, line: str, number: int, ended: bool) -> bool:
        tags = list(_TAG.finditer(line))
        if not tags and (version := _VERSION.search(line)):
            self.log.versions.setdefault(f"{version[1]} {version[2]}", set())
        # Lines of several processes can be glued together, so each message ends at the next prefix.
        prefixes = [self._read_prefix(line, tag.start()) for tag in tags]
        for index, (tag, (thread, device, start)) in enumerate(zip(tags, prefixes, strict=True)):
            is_last = index == len(tags) - 1
            text = line[tag.end() : None if is_last else prefixes[index + 1][2]]
            if tag[2] == "WARN":
                self._read_warning(text.strip(), thread, number)
                continue
            own_tag, whole = tag[1] == "TREERING", ended and is_last
            self._read(_Message(text, thread, device, own_tag, number, tag.end() - start, whole))
        return bool(tags)

    def _read_prefix(self, line: str, end: int) -> tuple[_Thread, int | None, int]:
        """The thread, its current device (which is not its rank), and where the prefix starts."""
        origin = _ORIGIN.search(line, max(0, end - 400), end)
        word = origin and _HOST.search(line, line.rfind(" ", 0, origin.start()) + 1, origin.start())
        if not origin or not word:
            return self.threads.setdefault(("", "", ""), _Thread(UNKNOWN_HOST, None)), None, end
        host, pid, known = word[0], origin[1], self.hosts_of_pid[origin[1]]
        if host not in known:
            glued_to = [name for name in known if host.endswith(name)] if word.start() else []
            host = max(glued_to, key=len, default=host)
            known.add(host)
        key = (host, pid, origin[2])
        if key not in self.threads:
            self.threads[key] = _Thread(sys.intern(host), int(pid))
        return self.threads[key], int(origin[3]), origin.start() - len(host)

    def _read(self, message: _Message) -> None:
        text = message.text
        if text.startswith(("Channel ", "Ring ")):
            self._read_channel(message)
        elif text.startswith("Trees ["):
            self._read_trees(message)
        elif " Bytes -> " in text:
            self._read_choice(message)
        elif "comm 0x" in text and (comm := grammar.parse_comm(text)):
            self._read_comm(message, comm)
        elif match := _CHANNEL_COUNT.match(text):
            if message.thread.latest:
                message.thread.latest.channels = int(match[1])
        elif match := _SETTING.match(text):
            self.log.settings.setdefault(match[1], set()).add(match[2])
        elif match := _VERSION.match(text):
            self.log.versions.setdefault(f"{match[1]} {match[2]}", set()).add(message.thread.host)
        elif "|" in text:
            self._read_model(message)

    def _member(self, message: _Message, rank: int, *, fresh: bool = False) -> Member:
        thread = message.thread
        member = None if fresh else thread.open.get(rank)
        if member is None:
            member = Member(self.file, message.line, thread.host, thread.pid, rank, message.own_tag)
            member.device = message.device
            thread.open[rank] = member
            self.log.members.append(member)
            self.by_process[member.process, rank].append(member)
        thread.latest = member
        return member

    def _read_comm(self, message: _Message, comm: grammar.CommLine) -> None:
        known = message.thread.open.get(comm.rank)
        is_other = known is not None and known.address not in (None, comm.address)
        member = self._member(message, comm.rank, fresh=comm.event == "START" or is_other)
        fields = comm.fields
        member.address, member.world_size = comm.address, comm.world_size
        member.bus_id = fields.get("busId", member.bus_id)
        member.color = fields.get("color", member.color)
        if fields.get("commId", "0x0") != "0x0":
            member.comm_id = fields["commId"]
        if "parent" in fields:
            member.parent = self.by_address.get((member.process, fields["parent"]), member.parent)
        for name, attribute in _NUMBERED_FIELDS.items():
            if fields.get(name, "").isdecimal():
                setattr(member, attribute, int(fields[name]))
        self.by_address[member.process, comm.address] = member
        member.started |= comm.event == "START"
        if comm.event == "COMPLETE":
            member.completed = True
            del message.thread.open[comm.rank]

    def _read_trees(self, message: _Message) -> None:
        trees = grammar.parse_trees(
            message.text, prefix_chars=message.prefix_chars, ended=message.ended
        )
        if trees.rank is None:
            cause = "this Trees line has no whole entry, so it is left out"
            self.log.problems.append(Problem(self.file, message.line, cause))
            return
        known = message.thread.open.get(trees.rank)
        member = self._member(message, trees.rank, fresh=bool(known and known.trees))
        member.trees, member.broadcast_trees = trees.entries, trees.broadcast_entries
        member.trees_line, member.trees_cut = message.line, trees.cut
        member.last_entry_open, member.legacy_grammar = trees.last_entry_open, trees.legacy
        member.world_size = member.world_size or trees.world_size

    def _read_channel(self, message: _Message) -> None:
        if " via " in message.text:
            self._read_link(message)
        elif not message.ended:
            return  # Its last number may have lost digits.
        elif step := grammar.parse_ring_step(message.text):
            channel, before, rank, after = step
            self._member(message, rank).ring_steps[channel] = (before, after, message.line)
        elif order := grammar.parse_ring_order(message.text):
            channel, channels, ranks = order
            known = message.thread.open.get(0)
            member = self._member(message, 0, fresh=bool(known and channel in known.ring_orders))
            member.ring_orders[channel] = (ranks, message.line)
            member.channels = channels or member.channels

    def _read_link(self, message: _Message) -> None:
        parsed = grammar.parse_link(message.text, message.line) if message.ended else None
        if parsed is None:
            return
        (link, address), thread = parsed, message.thread
        process = (thread.host, thread.pid)
        member = self.by_address.get((process, address)) or thread.open.get(link.own_rank)
        if member is None:
            candidates = self.by_process.get((process, link.own_rank), [])
            large_enough = [m for m in candidates if (m.world_size or sys.maxsize) > link.peer_rank]
            if len(large_enough) == 1:
                member = large_enough[0]
            elif not candidates and message.text.startswith("Ring "):
                member = self._member(message, link.own_rank)  # 2.4 connects before it logs trees.
        if member:
            member.links.append(link)
        else:
            self.log.loose_links.append((thread.host, link))

    def _read_choice(self, message: _Message) -> None:
        if choice := grammar.parse_choice(message.text):
            roots = self.by_process.get(((message.thread.host, message.thread.pid), 0), [])
            self.log.choices[roots[0] if len(roots) == 1 else None, choice] += 1

    def _read_model(self, message: _Message) -> None:
        thread = message.thread
        cells = [cell.strip() for cell in message.text.split("|")[:-1]]
        if columns := grammar.parse_model_header(cells):
            thread.model_columns = columns
        elif thread.latest:
            thread.latest.model += grammar.parse_model_row(cells, thread.model_columns)

    def _read_warning(self, text: str, thread: _Thread, line: int) -> None:
        kind = re.sub(r"0x[0-9a-f]+|\d+", "#", text)
        seen = self.log.warnings.setdefault(kind, WarningSeen(text, self.file, line))
        seen.count += 1
        seen.processes.add((thread.host, thread.pid))


_NUMBERED_FIELDS = {"cudaDev": "device", "nNodes": "node_count", "localRank": "local_rank"}
