"""`treering run`: the packaged workflow, from any directory."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from treering.core.home import WORKFLOW_DIR

PROFILES_DIR = WORKFLOW_DIR / "workflow" / "profiles"


def _with_profile_path(word: str) -> str:
    """`--profile slurm` means the packaged profile, unless the user has a folder of that name."""
    is_packaged = word in {folder.name for folder in PROFILES_DIR.iterdir()}
    return str(PROFILES_DIR / word) if is_packaged and not Path(word).exists() else word


def main(arguments: Namespace) -> NoReturn:
    words = [
        part
        for word in arguments.words
        for part in (word.split("=", 1) if word.startswith("--profile=") else [word])
    ]
    words = [
        _with_profile_path(word) if index and words[index - 1] == "--profile" else word
        for index, word in enumerate(words)
    ]
    if not any(word.startswith(("-c", "--cores", "-j", "--jobs", "--profile")) for word in words):
        words = ["--cores", "all", *words]
    snakefile = str(WORKFLOW_DIR / "Snakefile")
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", "--snakefile", snakefile, *words])
