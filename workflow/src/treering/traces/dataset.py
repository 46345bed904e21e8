"""Ingest the files of one job in batches, and join them into its datasets."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.compute as pc

from treering.core.errors import InputError, Problem
from treering.core.files import link_or_copy, read_json, short_digest, write_json
from treering.core.phrases import listed
from treering.traces.ingest import INFO_FILE, TABLES, ingest
from treering.traces.schemas import INFO_VERSION, OPS, STEPS, TOP_OPS, TRACES
from treering.traces.timeline import summarize_steps

_REFUSAL_FILE = "refused.json"
_STEPS_FILE = "steps.parquet"


class Gathered(NamedTuple):
    traces: pd.DataFrame
    steps: pd.DataFrame
    problems: list[Problem]


def part_name(trace: str) -> str:
    """Readable, and unique even if two folders each hold a rank0.json."""
    stem = re.sub(r"(\.(pt|trace|json|gz|zst))+$", "", Path(trace).name)
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', stem).lstrip('_')[:80]}-{short_digest(trace)[:8]}"


def ingest_batch(traces: Iterable[str], batch_dir: Path) -> None:
    """A file that cannot be read leaves its reason behind, and does not stop the others."""
    for trace in traces:
        part = batch_dir / part_name(trace)
        try:
            ingest(trace, part)
        except InputError as error:
            write_json(asdict(error.as_problem()), part / _REFUSAL_FILE, version=INFO_VERSION)
            continue
        info = read_json(part / INFO_FILE, version=INFO_VERSION)
        STEPS.write(summarize_steps(part, info), part / _STEPS_FILE)


def gather_batches(batch_dirs: Sequence[Path], out_dir: Path, *, origin: str) -> Gathered:
    """Fill the folders events/, ops/, kernels/ and collectives/ with a file per trace."""
    infos, steps, problems = [], [], []
    first_like: dict[tuple[object, ...], str] = {}
    for table in TABLES:
        shutil.rmtree(out_dir / table, ignore_errors=True)
        (out_dir / table).mkdir(parents=True)
    parts = (part for batch in batch_dirs for part in batch.iterdir() if part.is_dir())
    for part in sorted(parts, key=lambda part: part.name):
        if (part / _REFUSAL_FILE).exists():
            problems.append(Problem(**read_json(part / _REFUSAL_FILE, version=INFO_VERSION)))
            continue
        info = read_json(part / INFO_FILE, version=INFO_VERSION)
        own_steps = STEPS.read(part / _STEPS_FILE)
        content = (info["rank"], info["total_events"], info["kernel_time_us"], *own_steps.span_us)
        if (twin := first_like.setdefault(content, info["trace"])) != info["trace"]:
            problems.append(Problem(info["trace"], None, f"is a copy of {twin}, so it is left out"))
            continue
        problems += [Problem(**problem) for problem in info["problems"]]
        infos.append({**info, "origin": origin})
        steps.append(own_steps)
        for table in TABLES:
            link_or_copy(part / f"{table}.parquet", out_dir / table / f"{part.name}.parquet")
    traces = TRACES.from_rows(infos).sort_values(["rank", "trace"], ignore_index=True)
    sizes = sorted(set(traces.world_size.dropna()))
    if len(sizes) > 1:
        cause = (
            f"this source mixes jobs of {listed(sizes)} ranks; give each job an entry of its own"
        )
        problems.append(Problem(traces.trace[0], None, cause))
    all_steps = pd.concat([STEPS.from_rows([]), *steps], ignore_index=True)
    return Gathered(traces, all_steps.sort_values("rank", kind="stable"), problems)


def top_ops(ops_dir: Path) -> pd.DataFrame:
    """Compute ops by their own time, over all ranks. Read file by file, to save memory."""
    keys = ["name", "time_kind"]
    # In CPU time, queueing a collective or waiting for one is an op like any other.
    talks = pc.match_substring_regex(pc.field("name"), r"^_?c10d\w*::|^record_param_comms$")
    computes = (pc.field("communication_us") == 0) & ~talks
    totals = [
        OPS.read_arrow(path, [*keys, "own_time_us", "communication_us"])
        .filter(computes)
        .group_by(keys, use_threads=False)
        .aggregate([("own_time_us", "count"), ("own_time_us", "sum")])
        .to_pandas()
        for path in sorted(ops_dir.glob("*.parquet"))
    ]
    names = {"own_time_us_count": "calls", "own_time_us_sum": "own_time_us"}
    table = pd.concat(totals).rename(columns=names).groupby(keys, as_index=False).sum()
    table = table[table.own_time_us > 0].sort_values("own_time_us", ascending=False, kind="stable")
    share = table.own_time_us / table.groupby("time_kind").own_time_us.transform("sum") * 100
    return TOP_OPS.conform(table.assign(share_percent=share))
