"""Note on a run what single lines of its text log say."""

import re

from treering.sweeps import text_patterns as patterns
from treering.sweeps.runs import Defect, Run, decode_version


def note_failure(run: Run, line_number: int, error: re.Match[str]) -> None:
    run.failure = run.failure or Defect(line_number, error[0].strip())
    run.launch_lines.append(error.string)


def note_options(run: Run, start_line: str) -> None:
    run.unaligned = patterns.UNALIGNED.search(start_line) is not None
    if match := patterns.GRAPH_REPLAYS.search(start_line):
        run.graph_launches = int(match["count"])
    if match := patterns.AGGREGATED_CALLS.search(start_line):
        run.aggregated = int(match["count"])


def note_runner(run: Run, banner: re.Match[str]) -> None:
    """Note the `key=value` facts that treering's own runners print."""
    facts = dict(word.split("=", 1) for word in banner["facts"].split() if "=" in word)
    run.benchmark_version = f"treering {banner['version']}"
    run.simulated = banner["runner"] == "fabric"
    run.backend = facts.get("backend", "unknown")
    run.library_version = facts.get("library")
    cores = facts.get("cores", "")
    run.cores = int(cores) if cores.isdecimal() else None
    if "algorithm" in facts:
        run.settings["NCCL_ALGO"] = facts["algorithm"]


def note_benchmark(run: Run, match: re.Match[str]) -> None:
    run.benchmark_version = f"{match['benchmark']} {match['version']}"
    run.backend = match["benchmark"].removesuffix("-tests")
    if match["library_code"]:
        run.library_version = decode_version(int(match["library_code"]))


def note_library(run: Run, match: re.Match[str]) -> None:
    run.library_version = match["version"]
    if match["library"] == "RCCL":
        run.backend = "rccl"
