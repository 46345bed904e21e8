"""Let a run resume after `kill -9`, which leaves Snakemake's locks behind."""

import base64
import json
import platform
import shutil
from pathlib import Path

import psutil

from treering.core.files import write_text

_LOCKS = Path(".snakemake/locks")
_STARTED = Path(".snakemake/incomplete")
_OWNERS = Path(".snakemake/treering/owners")


def claim_locks() -> None:
    """Note which locks this run has taken. Only for local runs, whose jobs die with them."""
    me = psutil.Process()
    locks = {lock.name: lock.stat().st_mtime_ns for lock in _LOCKS.glob("*.lock")}
    others = {
        pair
        for file in _OWNERS.glob("*.json")
        for pair in json.loads(file.read_text())["locks"].items()
    }
    own = {
        name: time
        for name, time in locks.items()
        if (name, time) not in others and time / 1e9 >= me.create_time()
    }
    owner = {"host": platform.node(), "pid": me.pid, "started": me.create_time(), "locks": own}
    write_text(json.dumps(owner), _OWNERS / f"{platform.node()}-{me.pid}.json")


def release_dead_locks() -> bool:
    """Clear up after the runs on this host that no longer exist. Says whether there were any."""
    released = False
    for file in _OWNERS.glob("*.json"):
        owner = json.loads(file.read_text())
        if owner["host"] != platform.node() or _is_alive(owner["pid"], owner["started"]):
            continue
        for name, time in owner["locks"].items():
            if (lock := _LOCKS / name).exists() and lock.stat().st_mtime_ns == time:
                if name.endswith(".output.lock"):
                    _discard_unfinished(set(lock.read_text().splitlines()))
                lock.unlink()
                released = True
        file.unlink()
    return released


def _discard_unfinished(outputs: set[str]) -> None:
    """Snakemake marks each output of a running job with a file, named by its path in Base64."""
    for marker in filter(Path.is_file, list(_STARTED.rglob("*"))):
        encoded = "".join(part.lstrip("@") for part in marker.relative_to(_STARTED).parts)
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
        return abs(process.create_time() - started) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
