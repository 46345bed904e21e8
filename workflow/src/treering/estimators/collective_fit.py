"""Sort observations into curves: by world size and nodes, by mesh axis, and by group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from treering.core.groups import group_stride, parse_group
from treering.core.phrases import counted
from treering.core.tables import rows_of
from treering.estimators.curve import WAITING, Curve
from treering.estimators.curve_fit import Points, fit_curve
from treering.estimators.prior import Prior
from treering.ops.collectives import canonical_name

_REQUIRED = ("collective", "world_size", "nodes", "size_bytes", "time_us")
_OPTIONAL = ("group", "samples", "scatter_percent", "includes_waiting")
_NUMBERS = ("world_size", "nodes", "size_bytes", "time_us", "samples", "scatter_percent")
_WAITING_REACH = float(np.log(10))  # A time that includes waiting can be many times the transfer.
_UNKNOWN_SCATTER = 0.05  # Of a collective that a trace shows once or twice.

Row = dict[str, Any]


class Place(NamedTuple):
    collective: str
    world_size: int
    nodes: int | None


def sort_observations(observations: pd.DataFrame) -> dict[Place, list[Row]]:
    if missing := [column for column in _REQUIRED if column not in observations]:
        raise ValueError(f"the observations lack {', '.join(missing)}")
    places: dict[Place, list[Row]] = defaultdict(list)
    columns = [column for column in (*_REQUIRED, *_OPTIONAL) if column in observations]
    numbers = {name: pd.to_numeric(observations[name]) for name in _NUMBERS if name in columns}
    for row in rows_of(observations[columns].assign(**numbers)):
        usable = all(0 < (row[column] or 0) < np.inf for column in ("size_bytes", "time_us"))
        if usable and row["collective"] and (row["world_size"] or 0) > 1:
            world_size, nodes = int(row["world_size"]), int(row["nodes"] or 0) or None
            if not 1 <= (nodes or 1) <= world_size:
                raise ValueError(f"the observations put {world_size} ranks on {nodes} nodes")
            row["group"] = _if_ranks(row.get("group"), world_size)
            places[Place(canonical_name(row["collective"]), world_size, nodes)].append(row)
    return dict(sorted(places.items(), key=lambda item: (*item[0][:2], item[0].nodes or 0)))


def _if_ranks(group: object, world_size: int) -> str | None:
    """A user's table may have a column of this name that holds labels."""
    try:
        return group if isinstance(group, str) and len(parse_group(group)) == world_size else None
    except ValueError:
        return None


def general_rows(rows: list[Row]) -> list[Row]:
    """What speaks for all groups of a size: sweeps if there are any, and the cleanest times."""
    clean = [row for row in rows if not row.get("includes_waiting")] or rows
    return [row for row in clean if not row.get("group")] or clean


def fit_curves(observations: pd.DataFrame, prior: Prior) -> Iterator[Curve]:
    places = sort_observations(observations)
    general = {place: fit_rows(general_rows(rows), prior, place) for place, rows in places.items()}
    swept = [place for place, rows in places.items() if not general_rows(rows)[0].get("group")]
    for place, rows in places.items():
        where = f" on {counted(place.nodes, 'node')}" if place.nodes else ""
        yield _noted(general[place], f"at {place.world_size} ranks{where}")
        lenders = [
            each for each in swept if each[:2] == place[:2] and place.nodes in (None, each.nodes)
        ]
        base = general[lenders[0]] if len(lenders) == 1 else None
        traced = [row for row in rows if row.get("group")]
        clean = [row for row in traced if not row.get("includes_waiting")]
        by_group: dict[str, list[Row]] = defaultdict(list)
        for row in clean if clean or lenders else traced:
            by_group[row["group"]].append(row)
        for group, own in by_group.items():
            curve = replace(fit_rows(own, prior, place, base), group=group)
            yield _noted(curve, f"in group {group}{where}")
        for stride in sorted(set(filter(None, map(group_stride, by_group)))):
            own = [
                row
                for group in by_group
                if group_stride(group) == stride
                for row in by_group[group]
            ]
            curve = replace(fit_rows(own, prior, place, base), stride=stride)
            yield _noted(
                curve, f"on the mesh axis of {place.world_size} ranks with stride {stride}{where}"
            )


def _noted(curve: Curve, place: str) -> Curve:
    return replace(curve, note=f"{place} {curve.note}".strip())


def fit_rows(rows: list[Row], prior: Prior, place: Place, base: Curve | None = None) -> Curve:
    points = Points(
        np.array([row["size_bytes"] for row in rows], np.int64),
        np.array([row["time_us"] for row in rows], float),
        np.array(list(map(_standard_error, rows))),
    )
    curve = fit_curve(points, prior, base=base, **place._asdict())
    if base:
        curve = replace(curve, measured_sizes=sorted({*curve.measured_sizes, *base.measured_sizes}))
    if not any(row.get("includes_waiting") for row in rows):
        return curve
    below = [round(reach + _WAITING_REACH, 4) for reach in curve.below]
    return replace(curve, below=below, note=f"{WAITING} {curve.note}".strip())


def _standard_error(row: Row) -> float:
    samples, scatter = row.get("samples") or 1, (row.get("scatter_percent") or 0) / 100
    if row.get("group") and samples < 3:
        scatter = max(scatter, _UNKNOWN_SCATTER)
    return float(1.25 * min(scatter, 1.0) / np.sqrt(samples))
