"""Run a command under a deadline, and leave no process behind however it ends."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil

from treering.core.errors import MeasurementError

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_GRACE_S = 5.0  # For srun and mpirun to end their remote ranks.


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def die_with_parent(signal_number: int = signal.SIGKILL) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal_number)


def run_with_deadline(
    command: Sequence[str], *, env: Mapping[str, str], output: IO[bytes], timeout_s: float
) -> int | None:
    """The exit status, or None if the deadline passed."""
    me = psutil.Process()
    bystanders = set(me.children(recursive=True))
    _prctl(_SET_CHILD_SUBREAPER, 1)  # Orphans become our children, so daemons are found too.
    try:
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: die_with_parent(signal.SIGTERM),
        )
    except OSError as error:
        _prctl(_SET_CHILD_SUBREAPER, 0)
        raise MeasurementError(f"cannot start {command[0]}: {error.strerror}") from None
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
            if not (survivors := set(me.children(recursive=True)) - bystanders):
                break
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal_number)
            for survivor in survivors:
                with suppress(psutil.Error):
                    survivor.send_signal(signal_number)
            psutil.wait_procs(survivors, timeout=_GRACE_S)
        process.poll()
        _prctl(_SET_CHILD_SUBREAPER, 0)
