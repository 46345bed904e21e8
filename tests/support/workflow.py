"""Run the workflow as a user does."""

import atexit
import os
import re
import sys
import tempfile
from pathlib import Path

import yaml

from treering.orchestration.job_server import JobServer

ROOT = Path(__file__).resolve().parents[2]

# Importing Snakemake takes longer than planning a run, so runs are forked from one import.
_SERVER = JobServer()
atexit.register(_SERVER.stop)
_LAUNCH = """
import os, signal, sys
from snakemake.cli import main

log = os.open({log!r}, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
os.dup2(log, 1)
os.dup2(log, 2)
os.environ.clear()
os.environ.update({env!r})
sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
for name in [name for name in sys.modules if name.startswith("treering")]:
    del sys.modules[name]  # The test may have its own copy of the code.
sys.argv = {argv!r}
signal.alarm(900)
main()
"""


class Workflow:
    def __init__(self, folder, config=None, root=ROOT):
        self.folder, self.root, self.env = folder, root, dict(os.environ)
        self.results = folder / "results"
        folder.mkdir(parents=True, exist_ok=True)
        self.options = []
        if config is not None:
            self.configure(config)

    def configure(self, config):
        text = config if isinstance(config, str) else yaml.safe_dump(config, allow_unicode=True)
        (self.folder / "study.yaml").write_text(text)
        self.options = ["--configfile", str(self.folder / "study.yaml")]

    def command(self, *words):
        return [
            sys.executable,
            "-m",
            "snakemake",
            *words,
            "-s",
            str(self.root / "Snakefile"),
            "-d",
            str(self.folder),
            *self.options,
            "--cores",
            "8",
        ]

    def run(self, *words, fails=False):
        with tempfile.TemporaryDirectory() as folder:
            script, log = Path(folder, "launch.py"), Path(folder, "console.txt")
            argv = list(map(str, self.command(*words)[2:]))
            env = {name: str(value) for name, value in self.env.items()}
            script.write_text(_LAUNCH.format(log=str(log), env=env, argv=argv))
            status = _SERVER.run(str(script), folder)
            console = log.read_text()
        assert bool(status) == fails, console[-6000:]
        assert "Traceback (most recent call last)" not in console, console[-6000:]
        return console

    def pending(self, *words):
        """How many jobs of each rule a run would start."""
        table = self.run(*words, "--dry-run").partition("Job stats:")[2].partition("\ntotal")[0]
        return {
            rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
        }
