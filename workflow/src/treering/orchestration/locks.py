"""Let a run resume after `kill -9`, which leaves Snakemake's locks behind."""

import base64
import json
import platform
import shutil
from pathlib import Path

import psutil

from treering.core.files import write_text

_LOCKS = Path(".snakemake/locks")
_INCOMPLETE_MARKERS = Path(".snakemake/incomplete")
_OWNERS = Path(".snakemake/treering/owners")
_START_TIME_TOLERANCE_S = 5  # A process's start time shifts when the clock is adjusted.


def claim_locks() -> None:
    """Record this process as the owner of the locks that Snakemake has just taken.

    Only for local runs, whose jobs die with them. A lock is known by its name and its time.
    """
    process = psutil.Process()
    claimed_by_others = set()
    for file in _OWNERS.glob("*.json"):
        claimed_by_others.update(json.loads(file.read_text())["locks"].items())
    locks = {}
    for lock in _LOCKS.glob("*.lock"):
        modified_ns = lock.stat().st_mtime_ns
        is_new = modified_ns / 1e9 >= process.create_time()
        if is_new and (lock.name, modified_ns) not in claimed_by_others:
            locks[lock.name] = modified_ns
    host = platform.node()
    owner = {"host": host, "pid": process.pid, "started": process.create_time(), "locks": locks}
    write_text(json.dumps(owner), _OWNERS / f"{host}-{process.pid}.json")


def release_dead_locks() -> bool:
    """Remove the locks and unfinished outputs of this host's killed runs. True if it found any."""
    released = False
    for file in _OWNERS.glob("*.json"):
        owner = json.loads(file.read_text())
        if owner["host"] != platform.node() or _is_alive(owner["pid"], owner["started"]):
            continue
        for name, modified_ns in owner["locks"].items():
            lock = _LOCKS / name
            if lock.exists() and lock.stat().st_mtime_ns == modified_ns:
                if name.endswith(".output.lock"):
                    _discard_unfinished(set(lock.read_text().splitlines()))
                lock.unlink()
                released = True
        file.unlink()
    return released


def _discard_unfinished(outputs: set[str]) -> None:
    """Delete those of the outputs whose job had started and not finished.

    Snakemake marks each with a file named by the output's path in Base64. It splits a long name
    into folders that start with @.
    """
    for marker in filter(Path.is_file, list(_INCOMPLETE_MARKERS.rglob("*"))):
        encoded = "".join(
            part.lstrip("@") for part in marker.relative_to(_INCOMPLETE_MARKERS).parts
        )
        try:
            name = base64.urlsafe_b64decode(encoded).decode()
        except ValueError:  # A marker that was itself half written.
            continue
        if name in outputs:
            output = Path(name)
            if output.is_dir() and not output.is_symlink():
                shutil.rmtree(output)
            else:
                output.unlink(missing_ok=True)
            marker.unlink()


def _is_alive(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        is_same = abs(process.create_time() - started) < _START_TIME_TOLERANCE_S  # Pids are reused.
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
