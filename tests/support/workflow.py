"""Run the workflow as a user does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]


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
        done = subprocess.run(
            self.command(*words),
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert bool(done.returncode) == fails, done.stdout[-6000:]
        assert "Traceback (most recent call last)" not in done.stdout, done.stdout[-6000:]
        return done.stdout

    def pending(self, *words):
        """How many jobs of each rule a run would start."""
        table = self.run(*words, "--dry-run").partition("Job stats:")[2].partition("\ntotal")[0]
        return {
            rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
        }
