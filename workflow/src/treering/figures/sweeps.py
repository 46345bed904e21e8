"""Latency and bandwidth against size, the winner map, and the change between two sweeps."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from treering.core.phrases import counted
from treering.core.tables import groups_of, rows_of
from treering.figures import style
from treering.figures.style import Drawing, legend_below, new_figure, series_style, size_axis
from treering.sweeps.labels import (
    ABOVE_NOISE,
    TIE,
    candidate_names,
    describe_curve,
    describe_origin,
)
from treering.sweeps.schemas import CANDIDATE, MATCHED_ON, REGRESSION

_FAMILY = ("collective", "dtype", "mode", "backend", "device", "origin")
_PLACE = ("world_size", "nodes")
_PANELS_ACROSS = 4


def draw_sweep(summary: pd.DataFrame, winners: pd.DataFrame) -> Iterator[Drawing]:
    contests = {tuple(family.values()): rows for family, rows in groups_of(winners, _FAMILY)}
    for family, points in groups_of(summary, _FAMILY):
        candidates = [candidate for candidate, _ in groups_of(points, CANDIDATE)]
        keys = [tuple(candidate.values()) for candidate in candidates]
        names = dict(zip(keys, candidate_names(candidates), strict=True))
        places = groups_of(points, _PLACE)
        for start in range(0, len(places), _PANELS_ACROSS):
            yield _curves(family, places[start : start + _PANELS_ACROSS], names)
        if (own := contests.get(tuple(family.values()))) is not None:
            yield _winner_map(family, own, list(names.values()))


def _title(family: Mapping[str, Any]) -> str:
    return f"{family['collective']} ({', '.join(filter(None, [family['dtype'], family['mode']]))})"


def _place_name(place: Mapping[str, Any]) -> str:
    return f"{place['world_size']} ranks, {counted(place['nodes'], 'node')}"


def _curves(
    family: Mapping[str, Any],
    places: list[tuple[dict[str, Any], pd.DataFrame]],
    names: dict[tuple[Any, ...], str],
) -> Drawing:
    is_single = len(places) == 1
    grid, size = (
        ((1, 2), (8.5, 3.7)) if is_single else ((2, len(places)), (1.2 + 3.2 * len(places), 6.2))
    )
    title = f"{_title(family)}: latency and bus bandwidth"
    figure, axes = new_figure(
        title, describe_origin(family), *grid, size=size, sharey=not is_single and "row"
    )
    lines = []
    for (place, points), (latency, bandwidth) in zip(
        places, axes if is_single else axes.T, strict=True
    ):
        for candidate, own in groups_of(points, CANDIDATE):
            key = tuple(candidate.values())
            look, sizes = series_style(list(names).index(key)), own.size_bytes
            lines += latency.plot(
                sizes, own.median_time_us, label=style.shortened(names[key], 60), **look
            )
            bandwidth.plot(sizes, own.median_busbw_GBs, **look)
            band = {"color": look["color"], "alpha": 0.18, "linewidth": 0}
            latency.fill_between(sizes, own.min_time_us, own.p95_time_us, **band)
            bandwidth.fill_between(sizes, own.p95_time_busbw_GBs, own.peak_busbw_GBs, **band)
        latency.set_title(_place_name(place))
    for index, (latency, bandwidth) in enumerate(axes if is_single else axes.T):
        size_axis(latency)
        size_axis(bandwidth)
        style.time_axis(latency, "" if index else "median time")
        bandwidth.set_ylabel("" if index else "bus bandwidth (GB/s)")
        bandwidth.set_ylim(bottom=0)
    if len(names) > 1:
        legend_below(figure, lines, 2 if max(map(len, names.values())) > 20 else 5)
    caption = (
        f"{title}. Lines are medians; bands run from the fastest sample to the 95th percentile."
    )
    return Drawing(f"{family['collective']}_{family['dtype']}", caption, figure)


def _winner_map(family: Mapping[str, Any], winners: pd.DataFrame, names: list[str]) -> Drawing:
    places = groups_of(winners, _PLACE)
    title = f"{_title(family)}: which candidate wins"
    figure, ((axes,),) = new_figure(
        title, describe_origin(family), size=(8.5, 1.9 + 0.45 * len(places))
    )
    # A shape with fewer candidates may name them more briefly.
    names = list(dict.fromkeys([*names, *winners.winner[winners.winner != TIE]]))
    colours = {name: series_style(index)["color"] for index, name in enumerate(names)}
    colours[TIE] = style.LIGHT_GREY
    for height, (_, own) in enumerate(places):
        points, sizes = rows_of(own), list(own.size_bytes)
        middles = [(low * high) ** 0.5 for low, high in pairwise(sizes)]
        first = sizes[0] ** 2 / middles[0] if middles else sizes[0] / 1.4
        edges = [first, *middles, sizes[-1] ** 2 / (middles or [first])[-1]]
        for index, point in enumerate(points):
            is_doubtful = point["winner"] != TIE and point["evidence"] != ABOVE_NOISE
            axes.barh(
                height,
                edges[index + 1] - edges[index],
                left=edges[index],
                color=colours[point["winner"]],
                edgecolor="white",
                hatch="////" if is_doubtful else None,
            )
    axes.set_yticks(range(len(places)), [_place_name(place) for place, _ in places])
    # Left to itself, the axis would cut off bars that are tiny beside the largest.
    axes.use_sticky_edges = False
    axes.margins(x=0.01)
    size_axis(axes)
    axes.grid(False)
    shown = [name for name in colours if (winners.winner == name).any()]
    patches = [Patch(color=colours[name], label=style.shortened(name, 60)) for name in shown]
    doubt = Patch(
        facecolor=style.GREY, edgecolor="white", hatch="////", label="not above the noise"
    )
    legend_below(figure, [*patches, doubt], 4)
    caption = f"{title}. Only solid cells are wins that stand above the noise."
    return Drawing(f"{family['collective']}_{family['dtype']}_winners", caption, figure)


def draw_changes(changes: pd.DataFrame, threshold_percent: float, origin: str) -> Figure:
    curves = sorted(
        groups_of(changes, MATCHED_ON), key=lambda c: -(c[1].verdict == REGRESSION).sum()
    )[:12]
    columns = min(2, len(curves))
    rows = -(-len(curves) // columns)
    title = "Change in time from OLD to NEW (up is slower)"
    figure, axes = new_figure(title, origin, rows, columns, size=(3 + 4 * columns, 1 + 2.6 * rows))
    for panel in axes.flat[len(curves) :]:
        panel.remove()
    for panel, (curve, own) in zip(axes.flat, curves, strict=False):
        _draw_change(panel, own, threshold_percent)
        panel.set_title(style.shortened(describe_curve(curve), 70))
    legend_below(figure, axes.flat[0].get_legend_handles_labels()[0])
    return figure


def _draw_change(axes: Axes, changes: pd.DataFrame, threshold_percent: float) -> None:
    sizes, worse = changes.size_bytes, changes[changes.verdict == REGRESSION]
    axes.axhspan(-threshold_percent, threshold_percent, color=style.LIGHT_GREY, label="threshold")
    axes.plot(sizes, changes.change_percent, label="change, with its interval", **series_style(0))
    axes.vlines(
        sizes, changes.change_low_percent, changes.change_high_percent, style.BLUE, alpha=0.5
    )
    axes.plot(
        worse.size_bytes, worse.change_percent, "X", color=style.RED, markersize=8, label=REGRESSION
    )
    size_axis(axes)
    axes.set_ylabel("change (%)")
