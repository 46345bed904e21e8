"""Run the `console` blocks of a page as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(r"(<!-- varies -->\n)?```console\n(.*?)```", re.DOTALL)


class Example(NamedTuple):
    command: str
    output: str
    varies: bool


def examples_in(page):
    examples = []
    for varies, block in _BLOCK.findall(page.read_text()):
        for transcript in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = transcript.partition("\n")
            examples.append(Example(command, output, bool(varies)))
    return examples


def is_shown_by(printed, output):
    """Whether the page's `output` is what was printed. Three dots stand for any text."""
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", output)))
    return bool(re.fullmatch(pattern, printed, re.DOTALL))


def follow(page, folder, **variables):
    """Returns all that the commands printed."""
    env = os.environ | variables
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    examples = examples_in(page)
    assert examples
    printed = []
    for command, output, varies in examples:
        done = subprocess.run(
            command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=900
        )
        fails = command.startswith("treering check") and output.startswith("FAIL")
        assert done.returncode == int(fails), (command, done.stdout, done.stderr)
        assert varies or is_shown_by(done.stdout, output), (command, done.stdout)
        printed += [done.stdout, done.stderr]
    return "".join(printed)
