"""Split what nccl-tests printed, and everything printed around it, into runs."""

import re

from treering.core.errors import InputError, StrPath
from treering.core.streams import LogLines, clean_line
from treering.core.vocabulary import collectives
from treering.sweeps.identify import named_collective
from treering.sweeps.runs import SETTING_NAMES, Device, Layout, Run
from treering.sweeps.table_rows import OpenRow, read_header

_MPIRUN_TAG = re.compile(r"\[[\w@.-]+,\d+\](?:\[[^\]]*\])?<std(?:out|err)>:")
_DEBUG_PREFIX = re.compile(
    r":\d+:\d+ \[-?\d+\] (?:[^\[\]]*?:\d+ (?:\(\S*\) )?)?NCCL (INFO|WARN|TRACE) "
)
_DEBUG_TIMESTAMP = re.compile(r"\[[\d :./T-]+\]\s*$")
_CELL_BEFORE_HOST = re.compile(r"N/A|-1|sum|none|\de[+-]\d\d|\d+(?=[A-Za-z][\w-]*$)")
_START = re.compile(r"\bnThread\s+\d+\s+nGpus\s+\d+")
_HALF = re.compile(r"\d\s+\d+\.\d\d\s+\d+\.\d\d\s+(?:N/A|0|\de[+-]\d\d)(?:\s|$)")
_NAME = re.compile(r"Collective test starting:\s*(\S+)")
_COMMAND = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?(?![\w.])")
_FAILED_SOURCE = re.compile(r"Test failure (?:\S*/)?(\w+)\.cu")
_FAILURE = re.compile(
    r"Test (?:\w+ failure|timeout)\b.*|invalid option (?:-- )?'.*|treering error: .*"
)
_RANK = re.compile(
    r"#\s+Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device\s+\d+\s+"
    r"\[[^\]]*\]\s*(.*)"
)
_TORN_RANK = re.compile(r"#\s+Rank\s+\d+\s+(?:Group|Pid|on)\b")
_FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d+)")
_BANNER = re.compile(r"# treering (\S+) (\w+) runner\b(.*)")
_TESTS_VERSION = re.compile(r"([nr]ccl-tests)(?::| version) (?:Version )?(\S+)(?:.*library=(\d+))?")
_LIBRARY_VERSION = re.compile(r"\b([NR])CCL version\s*:?\s*(\d+\.\d+\.\d+)")
_SETTING = re.compile(rf"({'|'.join(SETTING_NAMES)}) set by environment to (\S+?)\.?\s*$")
_ASSIGNMENT = re.compile(rf"""\b({"|".join(SETTING_NAMES)})=["']?([\w^,:;]+)""")
_CHANNELS = re.compile(r"(\d+) coll channels")
_REDUCED = re.compile(r"Reducing maxBytes to (\d+)")


def read_text_runs(path: StrPath) -> list[Run]:
    lines, reader = LogLines(path), _RunReader()
    for number, line in lines:
        reader.read(number, clean_line(line))
    runs = reader.finish()
    if lines.damage and all(run.complete for run in runs):
        if not runs:
            raise InputError(path, lines.damage)
        runs[-1].unreadable_rows.append((None, f"{lines.damage}, so later runs are lost"))
    return runs


class _RunReader:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.upcoming = Run(line=None)  # Collects what is printed ahead of the nThread line.
        self.commands: list[dict[str, str]] = []  # The settings of those echoed ahead of it.
        self.hosts: set[str] = set()
        self.row: OpenRow | None = None
        self.in_place_only = False

    @property
    def open_run(self) -> Run | None:
        return self.runs[-1] if self.runs and not self.runs[-1].complete else None

    def finish(self) -> list[Run]:
        self._close_row()
        if self.upcoming.failure:
            self._start(self.upcoming.failure[0])
        runs: list[Run] = []
        for run in self.runs:
            # The headers of interleaved copies have each opened a run that never got further.
            for _ in range(run.copies - 1):
                if runs and not runs[-1].complete and not runs[-1].failure:
                    run.line = runs.pop().line
            runs.append(run)
        return runs

    def read(self, number: int, line: str) -> None:
        if "<std" in line:
            line = _MPIRUN_TAG.sub(" ", line)
        if "NCCL" in line and (prefix := _DEBUG_PREFIX.search(line)):
            self._read_debug(prefix[1], line[prefix.end() :])
            line = self._without_host(line[: prefix.start()])
        if not line or line.isspace():
            return
        if (row := OpenRow.start(line, number)) and (self.open_run or len(row.cells) >= 4):
            self._close_row()
            self.row = row
            if not self.runs or self.upcoming.printed_collective:
                self._start(number)
        elif not self._read_marker(number, line):
            self._read_halves(number, line)
        if self.row and self.row.is_full(self._layout(self.row)):
            self._close_row()

    def _read_halves(self, number: int, line: str) -> None:
        if self.row:
            self.row.extend(line, self._layout(self.row))
        elif (run := self.open_run) and run.layout and _HALF.search(line):
            run.unreadable_rows.append((number, "these timings are left out: they have no size"))

    def _without_host(self, text: str) -> str:
        """What came before a debug message, whose host name may be glued to a cell."""
        head, space, word = text.rpartition(" ")
        for start in range(len(word)):
            if word[start:] in self.hosts:
                kept = word[:start]
                break
        else:
            cell = _CELL_BEFORE_HOST.match(word) if space else None
            kept = cell[0] if cell else ""
        return _DEBUG_TIMESTAMP.sub("", f"{head} {kept}")

    def _read_debug(self, level: str, message: str) -> None:
        # Between two runs, a message may be a late one of the first.
        run = self.open_run if self.runs else self.upcoming
        if run is None:
            return
        if level == "WARN":
            run.last_warning = message.strip()
        elif match := _SETTING.match(message):
            run.settings[match[1]] = match[2]
        elif match := _CHANNELS.match(message):
            run.channels_used = int(match[1])
        elif match := _LIBRARY_VERSION.match(message):
            _set_library(run, match)

    def _read_marker(self, number: int, line: str) -> bool:
        """Read any line that is not part of a row. Returns whether it was one of ours."""
        if match := _RANK.search(line):
            run = self.open_run or self._start(number)
            run.devices.append(
                Device(int(match[1]), int(match[2] or 0), match[3], match[4].strip())
            )
            self.hosts.update((match[3], match[3].partition(".")[0]))
        elif _TORN_RANK.search(line) and self.open_run:
            self.open_run.torn_device_line = number
        elif _START.search(line):
            self._read_start(number, line)
        elif layout := read_header(line, in_place_only=self.in_place_only):
            (self.open_run or self._start(number)).layout = layout
        elif "in-place" in line:
            self.in_place_only = "out-of-place" not in line
        elif (match := _FOOTER.search(line)) and self.runs:
            self._close_row()
            self.runs[-1].footers += 1
            self.runs[-1].out_of_bounds += int(match[1])
        elif match := _FAILURE.search(line):
            run = self.open_run or self.upcoming
            run.failure = run.failure or (number, match[0].strip())
        else:
            return self._read_description(line)
        return True

    def _read_description(self, line: str) -> bool:
        run = self.open_run
        if match := _NAME.search(line):
            self.upcoming.printed_collective = named_collective(match[1])
        elif match := _BANNER.search(line):
            facts = dict(word.split("=", 1) for word in match[3].split() if "=" in word)
            self.upcoming.benchmark_version = f"treering {match[1]}"
            self.upcoming.simulated = match[2] == "fabric"
            self.upcoming.backend = facts.get("backend", "unknown")
            self.upcoming.library_version = facts.get("library")
            self.upcoming.cores = (
                int(facts["cores"]) if facts.get("cores", "").isdecimal() else None
            )
            if "algorithm" in facts:
                self.upcoming.settings["NCCL_ALGO"] = facts["algorithm"]
        elif match := _TESTS_VERSION.search(line):
            target = run if run and not run.layout and match[1] == "rccl-tests" else self.upcoming
            target.benchmark_version = f"{match[1]} {match[2]}"
            target.backend = match[1][:4]
            if match[3]:
                target.library_version = decode_version(int(match[3]))
        elif run and (match := _LIBRARY_VERSION.search(line)):
            _set_library(run, match)
        elif run and (match := _REDUCED.search(line)):
            run.reduced_max_bytes = int(match[1])
        elif run and (match := _FAILED_SOURCE.search(line)):
            run.mentioned_collectives.update(filter(None, [collectives.get(match[1])]))
        elif run and "Blocking Enabled" in line:
            run.blocking = True
        else:
            return "concluded" not in line and self._read_echo(line)
        return True

    def _read_echo(self, line: str) -> bool:
        """A command or a variable that a shell printed."""
        names, settings = _COMMAND.findall(line), dict(_ASSIGNMENT.findall(line))
        self.upcoming.mentioned_collectives.update(filter(None, map(collectives.get, names)))
        self.upcoming.mentioned_settings.update(settings)
        if names and settings not in self.commands:
            self.commands.append(settings)
        return bool(names or settings)

    def _read_start(self, number: int, line: str) -> None:
        run = self._start(number)
        if match := re.search(r"graph:\s*(\d+)", line):
            run.graph_launches = int(match[1])
        if match := re.search(r"agg iters:\s*(\d+)", line):
            run.aggregated = int(match[1])

    def _start(self, number: int | None) -> Run:
        if self.row and self.row.line != number:
            self._close_row()
        run, self.upcoming = self.upcoming, Run(line=None)
        if len(self.commands) == 1:  # Several would be a script's text, or another run's.
            run.settings = self.commands[0] | run.settings
        run.line, self.commands = number, []
        self.runs.append(run)
        return run

    def _layout(self, row: OpenRow) -> Layout:
        """Without a header, the number of cells tells whether the first is a root."""
        return self.runs[-1].layout or Layout(has_root=len(row.cells) % 4 == 1)

    def _close_row(self) -> None:
        row, self.row = self.row, None
        if row is None:
            return
        run = self.runs[-1]
        if run.complete:
            cause = "a row stands after the footer of its table"
            run.unreadable_rows.append((row.line, cause))
            return
        try:
            run.rows.append(row.finish(self._layout(row)))
        except ValueError as error:
            run.unreadable_rows.append((row.line, f"this row is left out: {error}"))


def _set_library(run: Run, match: re.Match[str]) -> None:
    run.library_version = match[2]
    if match[1] == "R":
        run.backend = "rccl"


def decode_version(code: int) -> str:
    """NCCL's version code had one digit for the minor version until 2.9."""
    major, rest = divmod(code, 10000 if code >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
