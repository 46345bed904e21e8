"""Facts about this machine, found without torch."""

import os
import platform
import re
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

_VARIABLE_PREFIXES = ("NCCL_", "RCCL_", "TORCH_NCCL_")
_SECRET_WORDS = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY$|AUTH")


def command_output(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout


@cache
def gpu_names() -> list[str] | None:
    """The visible NVIDIA GPUs, or None if nvidia-smi cannot tell."""
    listing = command_output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    if listing is None:
        return None
    names = [line.strip() for line in listing.splitlines() if line.strip()]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return names[: len([word for word in visible.split(",") if word.strip() not in ("", "-1")])]
    return names


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*:\s*(.+)", cpuinfo.read_text())
    return match[1].strip() if match else f"{platform.machine()} CPU"


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def git_commit(folder: Path) -> str | None:
    """The commit of the checkout that `folder` is the top of, with `-dirty` if it was edited."""
    if not (folder / ".git").exists():
        return None
    described = command_output(
        "git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40"
    )
    return described and described.strip()


def describe_host() -> dict[str, Any]:
    return {
        "name": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": core_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpus": gpu_names(),
    }


def nccl_variables(environment: dict[str, str]) -> dict[str, str]:
    """The only part of an environment that is ever recorded."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if name.startswith(_VARIABLE_PREFIXES) and not _SECRET_WORDS.search(name)
    }
