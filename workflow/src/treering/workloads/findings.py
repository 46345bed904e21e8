"""What a workload's tables say, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from treering.core.notes import Finding
from treering.core.phrases import counted, duration, listed
from treering.core.tables import rows_of
from treering.workloads import schemas
from treering.workloads.files import ANALYTICAL, ORIGINAL, TREERING

_TRUSTED_M6 = (0.85, 1.15)


def shortfalls(coverage: pd.DataFrame, minimums: Mapping[str, float]) -> list[str]:
    return [
        f"{name.upper()} is {row[f'{name}_percent']:.1f}%, under the minimum of {least:.1%}"
        for row in rows_of(coverage.tail(1))
        for name, least in minimums.items()
        if row[f"{name}_percent"] < 100 * least - 1e-9
    ]


def step_findings(graphs: int, recompiled: Sequence[Path]) -> Iterator[Finding]:
    if graphs > 1:
        yield Finding("note", f"A step is taken to be {graphs} graphs, each run once.")
    if recompiled:
        yield Finding(
            "warning",
            f"Code that was compiled again is priced as it was first, which leaves out "
            f"{listed(file.name for file in recompiled)}. To price those, name only them.",
        )


def workload_findings(
    folder: Path,
    spmd: Mapping[str, Any],
    filled: pd.DataFrame | None,
    minimums: Mapping[str, float],
) -> Iterator[Finding]:
    if spmd["ok"]:
        yield Finding("note", spmd["headline"])
    else:
        yield Finding(
            "warning",
            f"{spmd['headline']} Reordering could hang the job, so it is not scheduled; "
            "spmd.txt has the diff.",
        )
    coverage = schemas.COVERAGE.read(folder / "coverage.csv")
    if coverage.empty:
        return
    first, last = rows_of(coverage)[0], rows_of(coverage)[-1]
    before = (
        f", up from {first['m5_percent']:.0f}% before filling"
        if first["m5_percent"] < last["m5_percent"] - 0.5
        else ""
    )
    yield Finding(
        "note" if last["m5_percent"] >= 80 else "warning",
        f"Measurements cover {last['m5_percent']:.0f}% of its time (M5){before}, and "
        f"{last['m3_percent']:.0f}% of its working ops (M3).",
    )
    if (ratio := last["m6_ratio"]) is not None:
        text = f"Its measured nodes add up to {ratio:.2f} times a real step's kernels (M6)"
        if _TRUSTED_M6[0] <= ratio <= _TRUSTED_M6[1]:
            yield Finding("note", f"{text}.")
        else:
            side = "short" if ratio < 1 else "long"
            yield Finding("warning", f"{text}, so its predicted steps may be too {side}.")
    yield from (Finding("warning", f"{text}.") for text in shortfalls(coverage, minimums))
    gaps = schemas.GAPS.read(folder / "gaps.csv")
    if len(unknown := gaps[(gaps.reason == "invalid_args") | (gaps.at_stake_us == 0)]):
        yield Finding(
            "warning",
            f"Neither the tables nor PyTorch can price {counted(int(unknown.calls.sum()), 'call')} "
            f"({listed(unknown.target, 3)}), so M5 may be too high and the step too short. "
            "coverage.txt says how to mend it.",
        )
    for gap in rows_of(gaps.nlargest(1, "at_stake_us")):
        yield Finding(
            "advice",
            f"The largest gap is {gap['target']}, "
            f"with {duration(gap['at_stake_us'])} at stake: {gap['mend']}.",
        )
    if filled is not None and len(failed := filled.not_run.dropna()):
        yield Finding(
            "warning",
            f"Filling could not run {counted(len(failed), 'gap')}: "
            f"{listed(failed.unique(), 2)}. filled.csv lists them.",
        )
    steps = {row["order"]: row for row in rows_of(schemas.SCHEDULES.read(folder / "schedules.csv"))}
    if TREERING in steps and steps[ORIGINAL]["communication_us"]:
        old, new = steps[ORIGINAL], steps[TREERING]
        yield Finding(
            "advice" if new["step_us"] < 0.98 * old["step_us"] else "note",
            "Predicted: scheduling with these estimates takes a step from "
            f"{duration(old['step_us'])} to "
            f"{duration(new['step_us'])}, and its exposed communication from "
            f"{duration(old['exposed_communication_us'])} to "
            f"{duration(new['exposed_communication_us'])}. "
            f"With PyTorch's own estimates the step is {duration(steps[ANALYTICAL]['step_us'])}.",
        )
