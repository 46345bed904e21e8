"""Fit an estimator to its points, and write its folder."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from treering.core.errors import TreeringError
from treering.core.files import write_json
from treering.core.notes import Finding, write_findings
from treering.core.phrases import counted, listed
from treering.core.sizes import format_size
from treering.core.tables import rows_of
from treering.estimators import schemas
from treering.estimators.accuracy import cross_validate, next_sizes, summarize_accuracy
from treering.estimators.collective_model import CollectiveModel
from treering.estimators.curve_fit import STALLED
from treering.estimators.op_fit import fit_ops

_UNNAMED_DEVICES = ("unknown", "CPU", "AMD Radeon Graphics")


def same_device(first: str, second: str) -> bool:
    """Drivers differ in whether they put the maker's name first."""
    words = [re.sub(r"^(nvidia|tesla|amd) ", "", name.lower()) for name in (first, second)]
    return words[0] == words[1] or any(name in _UNNAMED_DEVICES for name in (first, second))


def build_estimator(
    collectives: pd.DataFrame, ops: pd.DataFrame, out_dir: Path, *, mix_devices: bool = False
) -> None:
    if collectives.empty and ops.empty:
        raise TreeringError(
            "its sources hold no collective with a size and a group, and no op with shapes; "
            "profile with record_shapes=True"
        )
    sources = pd.concat([frame[["source", "device", "origin"]] for frame in (collectives, ops)])
    sources = sources.drop_duplicates().sort_values(["source", "device"], ignore_index=True)
    if not mix_devices:
        _refuse_mixture(sources, collectives, ops)
    call = ["name", "shapes", "dtypes", "strides", "options", "scalars"]
    ops = ops.sort_values(call, kind="stable")
    model = CollectiveModel.fit(collectives)
    fits, tested = fit_ops(rows_of(ops))
    validation = cross_validate(collectives, tested)
    accuracy, wanted = summarize_accuracy(validation), next_sizes(model)
    placed = collectives[collectives.nodes > 1].pipe(lambda rows: rows.world_size // rows.nodes)
    schemas.COLLECTIVE_POINTS.write(collectives, out_dir / "collectives.parquet")
    schemas.OP_POINTS.write(ops, out_dir / "ops.parquet")
    schemas.VALIDATION.write(validation, out_dir / "validation.parquet")
    schemas.ACCURACY.write(accuracy, out_dir / "accuracy.csv")
    schemas.NEXT_SIZES.write(wanted, out_dir / "next_sizes.csv")
    write_findings(
        [*_findings(collectives, ops, validation, wanted), *_stall_findings(model)],
        out_dir / "findings.csv",
    )
    local = collectives.world_size[(collectives.nodes == 1).fillna(False)]
    description = {
        "devices": sorted(set(sources.device)),
        "backends": sorted(set(collectives.backend)),
        "time_kind": next(iter(ops.time_kind), None),
        "ranks_per_node": int(max([*placed, *local])) if len(placed) else None,
        "sources": rows_of(sources),
        "curves": [asdict(curve) for curve in model.curves],
        "op_fits": [asdict(fit) for fit in fits],
    }
    write_json(
        description,
        out_dir / schemas.ESTIMATOR_FILE,
        version=schemas.ESTIMATOR_VERSION,
        indent=None,
    )


def _refuse_mixture(sources: pd.DataFrame, collectives: pd.DataFrame, ops: pd.DataFrame) -> None:
    if ops.time_kind.nunique() > 1:
        raise TreeringError("its traces mix CPU times with device times; give each an estimator")
    devices, backends = set(sources.device), set(collectives.backend.replace("rccl", "nccl"))
    if len(backends) > 1 or not all(same_device(a, b) for a in devices for b in devices):
        found = listed(f"{row['source']} ({row['device']})" for row in rows_of(sources))
        kinds = f" and the backends {listed(sorted(backends))}" if len(backends) > 1 else ""
        raise TreeringError(
            f"it would pool different machines{kinds}: {found}; give each an estimator of its "
            "own, or set `mix_devices: true`"
        )


def _stall_findings(model: CollectiveModel) -> Iterator[Finding]:
    places = [f"{curve.collective} {curve.note}" for curve in model.curves if STALLED in curve.note]
    if places:
        yield Finding(
            "warning",
            f"Some sizes took over three times as long as larger ones: {listed(places, 3)}. "
            "Only the intervals reach up to those times. Measure them again.",
        )


def _findings(
    collectives: pd.DataFrame, ops: pd.DataFrame, validation: pd.DataFrame, wanted: pd.DataFrame
) -> Iterator[Finding]:
    known = listed(sorted(set(collectives.collective))) or "no collective"
    yield Finding("note", f"It knows {known}, and {counted(len(ops), 'op shape')}.")
    overall = summarize_accuracy(validation.assign(name=""))
    for row in rows_of(overall[overall.answered > 0]):
        subject = "size" if row["kind"] == "collective" else "op shape"
        pge = row["pge_median_error_percent"]
        yield Finding(
            "warning" if row["median_error_percent"] > 30 else "note",
            f"With one {subject} left out at a time, its median error is "
            f"{row['median_error_percent']:.1f}% (p90 {row['p90_error_percent']:.0f}%) over "
            f"{counted(row['answered'], 'point')}; PyTorch's method "
            + (
                "has no answer."
                if pge is None
                else f"has {pge:.1f}% (p90 {row['pge_p90_error_percent']:.0f}%)."
            ),
        )
    bounds = collectives.groupby("collective").includes_waiting.all()
    if bounds.any():
        yield Finding(
            "warning",
            f"Its times for {listed(bounds.index[bounds])} include waiting for other ranks, "
            "so they are upper bounds. Add a sweep, or the traces of all ranks.",
        )
    if forced := sorted(set(collectives.algorithm.dropna()) - {"default"}):
        text = (
            "Where no unforced run was measured, "
            f"it takes the best of {listed(forced)} at each size."
        )
        yield Finding("note", text)
    if len(wanted):
        sizes = listed(
            f"{row['collective']} at {format_size(row['size_bytes'])} on {row['world_size']} ranks"
            for row in rows_of(wanted.head(3))
        )
        yield Finding("advice", f"Measure next: {sizes}.")
