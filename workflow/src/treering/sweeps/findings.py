"""What a sweep says, in plain sentences. Nothing is recommended on noise."""

from collections.abc import Iterator
from itertools import groupby
from statistics import median

import pandas as pd

from treering.core.notes import Finding
from treering.core.phrases import counted, duration, listed
from treering.core.sizes import format_size, format_size_range
from treering.core.tables import groups_of, rows_of
from treering.sweeps.labels import ABOVE_NOISE, ONE_SAMPLE, TIE, describe_curve, describe_shape
from treering.sweeps.schemas import CURVE, SHAPE

_NOISY_CV_PERCENT = 10.0


def winner_findings(winners: pd.DataFrame) -> Iterator[Finding]:
    for shape, sizes in groups_of(winners, SHAPE):
        points, subject = rows_of(sizes), describe_shape(shape)
        advice = []
        for winner, stretch in groupby(
            points, key=lambda point: point["winner"] if point["evidence"] == ABOVE_NOISE else None
        ):
            if winner is not None:
                clear = list(stretch)
                span = format_size_range(clear[0]["size_bytes"], clear[-1]["size_bytes"])
                margin = median(point["margin_percent"] for point in clear)
                advice.append(f"{winner} {span} (the next best takes {margin:.0f}% longer)")
        if advice:
            caveat = ""
            if shape["origin"] == "simulated":
                caveat = " This is simulated."
            elif min(point["launches"] for point in points) < 2:
                caveat = (
                    " A candidate was launched only once, so drift between launches is unknown."
                )
            yield Finding("advice", f"For {subject}, use {listed(advice)}.{caveat}")
        elif all(point["evidence"] == ONE_SAMPLE for point in points):
            wins = sizes.winner.value_counts().sort_index()
            tally = listed(
                f"{'a tie' if name == TIE else f'{name} leads'} at {counted(count, 'size')}"
                for name, count in wins.items()
            )
            yield Finding(
                "note",
                f"For {subject}, no recommendation: each point rests on one sample ({tally}). "
                "Repeat the runs to tell a win from noise.",
            )
        else:
            text = f"For {subject}, no recommendation: no candidate wins by more than the noise."
            yield Finding("note", text)


def curve_findings(curves: pd.DataFrame, dips: pd.DataFrame) -> Iterator[Finding]:
    for curve, own in groups_of(dips, CURVE):
        worst = max(rows_of(own), key=lambda dip: dip["drop_percent"])
        basis = " That rests on one sample." if worst["samples"] == 1 else ""
        yield Finding(
            "note" if basis else "warning",
            f"{describe_curve(curve)} dips at {listed(map(format_size, own.size_bytes))}: "
            f"{format_size(worst['size_bytes'])} gets {worst['drop_percent']:.0f}% less bandwidth "
            f"than {format_size(worst['better_size_bytes'])}.{basis}",
        )
    for _, own in groups_of(curves, ["collective", "backend", "device"]):
        widest = own[own.world_size == own.world_size.max()]
        best = max(rows_of(widest), key=lambda curve: curve["peak_busbw_GBs"])
        latency = best["base_latency_us"]
        yield Finding(
            "note",
            f"{describe_curve(best)} reaches {best['peak_busbw_GBs']:.3g} GB/s of bus bandwidth at "
            f"{format_size(best['peak_size_bytes'])}"
            + (", and is still rising" if not best["saturated"] and best["points"] > 1 else "")
            + (f"; its base latency is {duration(latency)}." if latency else "."),
        )


def outlier_findings(outliers: pd.DataFrame, suspects: pd.DataFrame) -> Iterator[Finding]:
    blamed: set[str] = set()
    for suspect in rows_of(suspects):
        blamed.update(suspect["host"].split(" or "))
        yield Finding(
            "warning",
            f"Check host {suspect['host']}: it is slow in {suspect['slow_runs']} of "
            f"{counted(suspect['runs'], 'run')}, by {suspect['slowdown_percent']:.0f}%.",
        )
    for run in rows_of(outliers):
        hosts = (run["hosts"] or "").split()
        if blamed.isdisjoint(hosts):
            yield Finding(
                "warning",
                f"A run of {describe_curve(run)} on {listed(hosts) or 'unnamed hosts'} is "
                f"{run['slowdown_percent']:.0f}% slower than its {run['peers']} peers at "
                f"{run['sizes']} sizes, and no single host explains it ({run['file']}).",
            )


def quality_findings(summary: pd.DataFrame, runs: pd.DataFrame) -> Iterator[Finding]:
    repeated = summary[summary.samples > 1]
    if len(repeated) and (cv := repeated.cycle_cv_percent.median()) > _NOISY_CV_PERCENT:
        yield Finding(
            "warning",
            f"The measurement was noisy: repeats of a typical point differ by {cv:.0f}% (CV). "
            "Use a quieter machine, or more iterations.",
        )
    used = runs[runs.used]
    crowded = used[(used.world_size / used.nodes > used.cores).fillna(False)]
    if len(crowded):
        yield Finding(
            "warning",
            f"World size {listed(sorted(set(crowded.world_size)))} had more ranks than the "
            f"{counted(int(crowded.cores.min()), 'core')} of a node, so those times include "
            "waiting for a core.",
        )
    versions = sorted(set(used.library_version.dropna()))
    if len(versions) > 1:
        text = f"The runs come from {len(versions)} library versions: {listed(versions)}."
        yield Finding("warning", f"{text} Runs of one curve are pooled regardless.")
