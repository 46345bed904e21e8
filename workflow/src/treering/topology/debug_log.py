"""File each of NCCL's messages under the rank and communicator that wrote it."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from treering.core.errors import InputError, Problem, StrPath
from treering.core.phrases import counted
from treering.topology import grammar
from treering.topology.messages import Message, MessageFinder, Writer
from treering.topology.records import DebugLog, Member, Process, WarningSeen

_VERSION = re.compile(r"\b([NR]CCL) version\s*:?\s*(\d+\.\d+\.\d+)")
_WIRING = re.compile(r"^(?:Trees|Channel|Ring) |- Init ")
_SETTING = re.compile(r"(NCCL_\w+) set by environment to (.*?)\.?\s*$")
_CHANNEL_COUNT = re.compile(r"(\d+) coll channels")


@dataclass(slots=True)
class _Thread:
    """A thread initialises one communicator at a time, though for several of its ranks."""

    open: dict[int, Member] = field(default_factory=dict)
    latest: Member | None = None
    model_columns: list[tuple[str, str]] = field(default_factory=list)


def parse_debug_logs(paths: Iterable[StrPath]) -> DebugLog:
    """A file that cannot be used becomes a problem of the result."""
    reader = _Reader()
    for path in dict.fromkeys(map(str, paths)):
        try:
            reader.read_file(path)
        except InputError as error:
            reader.log.problems.append(error.as_problem())
    return reader.log


class _Reader:
    def __init__(self) -> None:
        self.log = DebugLog()
        self.file = ""
        self.finder = MessageFinder(self.log.problems)
        self.threads: dict[Writer, _Thread] = defaultdict(_Thread)
        self.torn_lines: list[int] = []
        self.by_process: dict[tuple[Process, int], list[Member]] = defaultdict(list)
        self.by_address: dict[tuple[Process, str | None], Member] = {}

    def read_file(self, path: str) -> None:
        self.file, self.threads, self.torn_lines = path, defaultdict(_Thread), []
        for message in self.finder.read_file(path):
            if message.level == "INFO":
                self._read(message)
            elif message.level == "WARN":
                self._read_warning(message)
            elif message.level == "TORN":
                if _WIRING.search(message.text):
                    self.torn_lines.append(message.line)
            elif match := _VERSION.match(message.text):
                self.log.versions.setdefault(f"{match[1]} {match[2]}", set())
        if self.torn_lines:
            cause = (
                f"{counted(len(self.torn_lines), 'line')} on the wiring cannot be read; "
                "if processes tore each other's lines, set NCCL_DEBUG_FILE=nccl.%h.%p.log"
            )
            self.log.problems.append(Problem(path, self.torn_lines[0], cause))

    def _read(self, message: Message) -> None:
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
            if latest := self.threads[message.writer].latest:
                latest.channels = int(match[1])
        elif match := _SETTING.match(text):
            self.log.settings.setdefault(match[1], set()).add(match[2])
        elif match := _VERSION.match(text):
            self.log.versions.setdefault(f"{match[1]} {match[2]}", set()).add(message.writer.host)
        elif text.startswith("Using network ") and message.ended:
            self.log.networks[message.writer[:2]] = text.removeprefix("Using network ").strip()
        elif "|" in text:
            self._read_model(message)

    def _member(self, message: Message, rank: int, *, fresh: bool = False) -> Member:
        thread, (host, pid, _) = self.threads[message.writer], message.writer
        member = None if fresh else thread.open.get(rank)
        if member is None:
            member = Member(self.file, message.line, host, pid, rank, message.own_tag)
            member.device = message.device
            thread.open[rank] = member
            self.log.members.append(member)
            self.by_process[member.process, rank].append(member)
        thread.latest = member
        return member

    def _read_comm(self, message: Message, comm: grammar.CommLine) -> None:
        known = self.threads[message.writer].open.get(comm.rank)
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
            del self.threads[message.writer].open[comm.rank]

    def _read_trees(self, message: Message) -> None:
        trees = grammar.parse_trees(
            message.text, prefix_chars=message.prefix_chars, ended=message.ended
        )
        if trees.rank is None:
            self.torn_lines.append(message.line)
            return
        known = self.threads[message.writer].open.get(trees.rank)
        member = self._member(message, trees.rank, fresh=bool(known and known.trees))
        member.trees, member.broadcast_trees = trees.entries, trees.broadcast_entries
        member.trees_line, member.trees_cut = message.line, trees.cut
        member.last_entry_open, member.legacy_grammar = trees.last_entry_open, trees.legacy
        member.world_size = member.world_size or trees.world_size

    def _read_channel(self, message: Message) -> None:
        if " via " in message.text:
            self._read_link(message)
        elif not message.ended:
            return  # Its last number may have lost digits.
        elif step := grammar.parse_ring_step(message.text):
            channel, before, rank, after = step
            self._member(message, rank).ring_steps[channel] = (before, after, message.line)
        elif order := grammar.parse_ring_order(message.text):
            channel, channels, ranks = order
            known = self.threads[message.writer].open.get(0)
            member = self._member(message, 0, fresh=bool(known and channel in known.ring_orders))
            member.ring_orders[channel] = (ranks, message.line)
            member.channels = channels or member.channels

    def _read_link(self, message: Message) -> None:
        parsed = grammar.parse_link(message.text, message.line) if message.ended else None
        if parsed is None:
            self.torn_lines.append(message.line)
            return
        (link, address), thread = parsed, self.threads[message.writer]
        process = message.writer[:2]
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
            self.log.loose_links.append((message.writer.host, link))

    def _read_choice(self, message: Message) -> None:
        if choice := grammar.parse_choice(message.text):
            roots = self.by_process.get((message.writer[:2], 0), [])
            self.log.choices[roots[0] if len(roots) == 1 else None, choice] += 1

    def _read_model(self, message: Message) -> None:
        thread = self.threads[message.writer]
        cells = [cell.strip() for cell in message.text.split("|")[:-1]]
        if columns := grammar.parse_model_header(cells):
            thread.model_columns = columns
        elif thread.latest:
            thread.latest.model += grammar.parse_model_row(cells, thread.model_columns)

    def _read_warning(self, message: Message) -> None:
        text = message.text.strip()
        kind = re.sub(r"0x[0-9a-f]+|\d+", "#", text)
        seen = self.log.warnings.setdefault(kind, WarningSeen(text, self.file, message.line))
        seen.count += 1
        seen.processes.add(message.writer[:2])


_NUMBERED_FIELDS = {"cudaDev": "device", "nNodes": "node_count", "localRank": "local_rank"}
