"""The messages of NCCL's debug log that describe its wiring, from 2.4 on and in RCCL."""

import re
from functools import cache
from typing import NamedTuple

from treering.core.vocabulary import ALGORITHMS, PROTOCOLS, algorithms, collectives, protocols
from treering.topology.records import Choice, Link, ModelCell, Route, TreeEntry

_N = r"(-1|\d+)"
_CHILDREN = rf"{_N}/{_N}/{_N}"
_UPWARD = rf"{_CHILDREN}->{_N}->{_N}"
_DOWNWARD = rf"{_N}->{_N}->{_CHILDREN}"
_ENTRY = re.compile(rf" +\[(\d+)\] +(?:{_UPWARD}(?:\|{_DOWNWARD})?|{_DOWNWARD})(?= |$)")
_RCCL_SUFFIX = re.compile(r" comm (0x[0-9a-f]+) nRanks (\d+)(?: busId (\w+))?\s*$")
_CUT_SUFFIX = re.compile(r" c(?:om?)?$| comm")
# NCCL cuts the list of entries, and before 2.29 the whole line, at a buffer's end. So does RCCL.
_BUFFERS = (1024, 2048)

_LINK = re.compile(
    r"(?:Channel|Ring) (\d+)(?:/\d+)? : (\d+)(?:\[(\w+)\])? -> (\d+)(?:\[(\w+)\])? "
    r"(?:\[(send|receive)\] )?via (.*)"
)
_VIA = re.compile(
    r"(?:P2P/direct pointer|direct shared memory|(?:P2P|SHM)/\w+|(?:COLL)?NET/\w[\w .+-]*/\d+)\S*"
)
_RING_ORDER_CHARS = 127
_RING_STEP = re.compile(r"Ring (\d+) : (\d+) -> (\d+) -> (\d+)(?: comm .*)?\s*$")
_RING_ORDER = re.compile(r"(?:Channel|Ring) (\d+)(?:/(\d+))?(?: :)?((?: +\d+)+)( *\.\.\.)?\s*$")
_COMM = re.compile(r"\bcomm (0x[0-9a-f]+) rank (\d+) n[rR]anks (\d+)\b(.*)")
_PHASE = re.compile(r"- Init (START|COMPLETE)")  # A split has no space before the dash.
_CHOICE = re.compile(
    r"(?:(\w+)(?: \[([^\]]+)\])?: )?(\d+) Bytes -> (?:Algo (\w+) proto (\w+))?"
    r"(?: time ([\d.]+))?(?:.*channel\{Lo\.\.Hi\}=\{(\d+)\.\.(\d+)\})?"
)


class TreesLine(NamedTuple):
    rank: int | None  # None if no entry is whole.
    entries: dict[int, TreeEntry]
    broadcast_entries: dict[int, TreeEntry]
    cut: bool
    last_entry_open: bool
    legacy: bool
    world_size: int | None


def parse_trees(message: str, *, prefix_chars: int, ended: bool) -> TreesLine:
    """`ended` says that the message stops at a line end, and was not torn."""
    text = message.removeprefix("Trees")
    suffix = _RCCL_SUFFIX.search(text) if " comm " in text else None
    text = text[: suffix.start()] if suffix else text
    entries: dict[int, TreeEntry] = {}
    broadcast: dict[int, TreeEntry] = {}
    rank, position, legacy = None, 0, False
    while match := _ENTRY.match(text, position):
        channel, *numbers = (None if n is None else int(n) for n in match.groups())
        up, down = numbers[:5], numbers[5:10] if numbers[0] is not None else numbers[10:]
        own, entry = _upward(up) if up[0] is not None else _downward(down)
        if channel != len(entries) or rank not in (None, own):
            break  # The rest belongs to another line.
        if legacy and down[0] is None:
            break  # Cut at the bar.
        rank, position, legacy = own, match.end(), down[0] is not None
        entries[len(entries)] = entry
        if legacy and (downward := _downward(down)[1]) != entry:
            broadcast[len(entries) - 1] = downward
    rest = text[position:]
    # The last number is whole only if a line end or the start of the next entry follows it.
    next_head = f" [{len(entries)}] "
    is_glued = rest.strip() and not (next_head.startswith(rest) or rest.startswith(next_head))
    lengths = [len(text)] if suffix else [len(text), prefix_chars + len(message)]
    at_cap = any(size - 4 <= length <= size for length in lengths for size in _BUFFERS)
    torn = at_cap or not (ended or suffix)
    if entries and ((torn and not rest) or (is_glued and not _CUT_SUFFIX.match(rest))):
        broadcast.pop(entries.popitem()[0], None)
    return TreesLine(
        rank if entries else None,
        entries,
        broadcast,
        cut=torn or bool(rest.strip()),
        last_entry_open=not (rest.strip() or torn or suffix),
        legacy=legacy,
        world_size=int(suffix[2]) if suffix else None,
    )


def _upward(numbers: list[int | None]) -> tuple[int, TreeEntry]:
    child0, child1, child2, rank, parent = (number or 0 for number in numbers)
    return rank, TreeEntry(parent, (child0, child1, child2))


def _downward(numbers: list[int | None]) -> tuple[int, TreeEntry]:
    return _upward([*numbers[2:], numbers[1], numbers[0]])


def parse_link(message: str, line: int) -> tuple[Link, str | None] | None:
    """The link, and the address of its communicator where RCCL adds it."""
    match = _LINK.match(message)
    if match is None:
        return None
    channel, source, source_tag, target, target_tag, side, via = match.groups()
    via, _, suffix = via.partition(" comm ")
    route = _route(via)
    if route is None:
        return None
    by_target = side == "receive"
    peer_tag = source_tag if by_target else target_tag
    link = Link(int(channel), int(source), int(target), route, by_target, peer_tag, line)
    return link, suffix.partition(" ")[0] or None


@cache
def _route(text: str) -> Route | None:
    match = _VIA.match(text)
    if match is None:
        return None
    via = match[0]
    kind, _, rest = via.partition("/")
    if kind in ("NET", "COLLNET"):
        return Route(kind, rest.partition("/")[0], "GDRDMA" in rest, via)
    return Route("SHM" if "shared memory" in kind else kind, None, None, via)


def parse_ring_step(message: str) -> tuple[int, int, int, int] | None:
    """Channel, previous rank, own rank and next rank."""
    match = _RING_STEP.match(message)
    return (int(match[1]), int(match[2]), int(match[3]), int(match[4])) if match else None


def parse_ring_order(message: str) -> tuple[int, int | None, list[int]] | None:
    """Channel, number of channels, and the ranks that are printed whole."""
    match = _RING_ORDER.match(message)
    if match is None:
        return None
    ranks = [int(rank) for rank in match[3].split()]
    if match[4] or len(message.rstrip()) == _RING_ORDER_CHARS:
        ranks.pop()
    return int(match[1]), int(match[2]) if match[2] else None, ranks


class CommLine(NamedTuple):
    address: str
    rank: int
    world_size: int
    event: str  # START, COMPLETE, or NODES for the line that counts them.
    fields: dict[str, str]


def parse_comm(message: str) -> CommLine | None:
    match = _COMM.search(message)
    if match is None:
        return None
    words = match[4].split()
    if phase := _PHASE.search(match[4]):
        event = phase[1]
    elif "nNodes" in words:
        event = "NODES"
    else:
        return None  # Destroy and Abort look much the same.
    fields = dict(zip(words, words[1:], strict=False))  # noqa: RUF007
    return CommLine(match[1], int(match[2]), int(match[3]), event, fields)


def parse_choice(message: str) -> Choice | None:
    match = _CHOICE.match(message)
    if match is None or not (match[2] or match[4]):
        return None
    collective, kernel, size, algorithm, protocol, time_us, low, high = match.groups()
    if algorithm and algorithm.isdecimal():
        algorithm = dict(enumerate(ALGORITHMS)).get(int(algorithm), algorithm)
    if protocol and protocol.isdecimal():
        protocol = dict(enumerate(PROTOCOLS)).get(int(protocol), protocol)
    return Choice(
        collective and (collectives.get(collective) or collective),
        int(size),
        kernel or algorithms.get(algorithm) or algorithm,
        protocol and (protocols.get(protocol) or protocol),
        int(high) - int(low) + 1 if high else None,
        float(time_us) if time_us else None,
    )


def parse_model_header(cells: list[str]) -> list[tuple[str, str]] | None:
    """The algorithm and protocol of each column of NCCL's latency and bandwidth table."""
    if cells[0] == "Latency/AlgBw":
        pairs = (cell.partition("/") for cell in cells[1:])
        return [(algorithm.strip(), protocol.strip()) for algorithm, _, protocol in pairs]
    if cells[0] == "Algorithm":
        return [(algorithm, protocol) for algorithm in cells[1:] for protocol in PROTOCOLS]
    return None


def parse_model_row(cells: list[str], columns: list[tuple[str, str]]) -> list[ModelCell]:
    """The enabled cells of a row: a bandwidth of 0 means disabled."""
    collective, found = collectives.get(cells[0]), []
    for column, cell in zip(columns, cells[1:], strict=False):
        match = re.fullmatch(r"(\d+\.\d+)/ *(\d+\.\d+)", cell)
        if collective and match and float(match[2]) > 0:
            found.append(ModelCell(collective, *column, float(match[1]), float(match[2])))
    return found
