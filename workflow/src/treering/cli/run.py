"""`treering run`: the packaged workflow, from any directory."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from treering.core.home import WORKFLOW_DIR

_PROFILES_DIR = WORKFLOW_DIR / "workflow" / "profiles"
# Snakemake refuses to start without one of these.
_CORE_FLAGS = ("-c", "--cores", "-j", "--jobs", "--profile")


def main(arguments: Namespace) -> NoReturn:
    words = _with_profile_paths(arguments.words)
    if not any(word.startswith(_CORE_FLAGS) for word in words):
        words = ["--cores", "all", *words]
    snakefile = str(WORKFLOW_DIR / "Snakefile")
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", "--snakefile", snakefile, *words])


def _with_profile_paths(given: Iterable[str]) -> list[str]:
    words: list[str] = []
    for word in given:
        if word.startswith("--profile="):
            words += ["--profile", _profile_path(word.removeprefix("--profile="))]
        elif words[-1:] == ["--profile"]:
            words.append(_profile_path(word))
        else:
            words.append(word)
    return words


def _profile_path(profile: str) -> str:
    """`slurm` means the packaged profile, unless the user has a folder of that name."""
    is_packaged = profile in {folder.name for folder in _PROFILES_DIR.iterdir()}
    if is_packaged and not Path(profile).exists():
        return str(_PROFILES_DIR / profile)
    return profile
