"""`treering init`: write a config for the files that the user has."""

import glob
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import yaml

from treering.config.patterns import expand_pattern
from treering.core.errors import InputError, TreeringError
from treering.core.files import write_text
from treering.core.home import DEFAULT_CONFIG, WORKFLOW_DIR
from treering.core.phrases import counted, listed
from treering.orchestration.recognise import draft_config

_HEADER = (
    "# Written by `treering init`. Check what it guessed, then run `treering run --cores 8`.\n"
)


def main(arguments: Namespace) -> int:
    if DEFAULT_CONFIG.exists() and not arguments.force:
        raise InputError(DEFAULT_CONFIG, "exists already; pass --force to replace it")
    contents = _write_config_for(arguments.paths) if arguments.paths else _write_demo()
    print(f"Wrote {DEFAULT_CONFIG}: {contents}. Next: treering run --cores 8")
    return 0


def _write_config_for(paths: Sequence[str]) -> str:
    """Write the config, and say what it holds."""
    files = _find_files(paths)
    config, left_out = draft_config(files)
    for problem in left_out:
        print(f"Left out: {problem}", file=sys.stderr)
    if not config:
        raise TreeringError(f"none of the {counted(len(files), 'file')} can be used")
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=200)
    write_text(_HEADER + text, DEFAULT_CONFIG)
    return listed(f"{len(entries)} in {section}" for section, entries in config.items())


def _write_demo() -> str:
    """Copy the demo, without its references to the files beside it."""
    demo = (WORKFLOW_DIR / DEFAULT_CONFIG).read_text("utf-8")
    _schema_line, _, text = demo.partition("\n")
    text = text.replace("README.md in this folder", "treering's config/README.md")
    write_text(text, DEFAULT_CONFIG)
    return "the demo"


def _find_files(paths: Sequence[str]) -> list[str]:
    """The files under these paths, except for the config and the results of an earlier run."""
    found = []
    for path in paths:
        pattern = f"{glob.escape(path)}/**" if Path(path).is_dir() else path
        found += expand_pattern(pattern, ())
    results_folders = {Path(file).parent for file in found if Path(file).name == "report.html"}
    results_folders.discard(Path())
    return [
        file
        for file in dict.fromkeys(found)
        if results_folders.isdisjoint(Path(file).parents) and Path(file) != DEFAULT_CONFIG
    ]
