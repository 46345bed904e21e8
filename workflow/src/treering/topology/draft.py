"""Propose config entries for NCCL debug logs, for `treering init`."""

import re
from collections.abc import Sequence
from pathlib import Path

from treering.config.draft import ConfigDraft, group_files
from treering.core.streams import LogLines

_PROCESS = re.compile(r"([\w.-]+:\d+):\d+ \[\d+\] NCCL INFO ")
_DEVICE = re.compile(r" cudaDev (\d+)")
_LOG_SUFFIXES = re.compile(r"(\.(log|txt|out|gz|zst))+$")


def is_wiring_line(line: str) -> bool:
    """Whether NCCL wrote this line while it set up a communicator."""
    return "NCCL INFO" in line and ("Trees [" in line or " - Init " in line)


def add_topologies(files: Sequence[str], draft: ConfigDraft) -> None:
    """Add an entry for each job, named after its only log or else after the logs' folder."""
    for job, logs in group_files(files, _job_of).items():
        if len(logs) > 1:
            name = job.resolve().name
        else:
            name = _LOG_SUFFIXES.sub("", Path(logs[0]).name)
        draft.add("topologies", name, {"logs": logs})


def _job_of(file: str) -> Path:
    """Name the job that a log belongs to.

    A merged log is a job by itself. The logs of single processes in one folder are one job.
    """
    return Path(file).parent if _is_one_rank_log(file) else Path(file)


def _is_one_rank_log(file: str) -> bool:
    """Whether one process with one GPU wrote it, as with NCCL_DEBUG_FILE=nccl.%h.%p."""
    processes: set[str] = set()
    devices: set[str] = set()
    for _, line in LogLines(file):
        if is_wiring_line(line):
            processes.update(_PROCESS.findall(line))
            devices.update(_DEVICE.findall(line))
        is_benchmark_output = "nThread " in line or "(elements)" in line
        if len(processes) > 1 or len(devices) > 1 or is_benchmark_output:
            return False
    return len(processes) == 1
