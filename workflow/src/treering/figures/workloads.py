"""A workload's coverage, its predicted timelines, and its predicted scaling."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from treering.core.phrases import duration
from treering.core.tables import rows_of
from treering.figures import style
from treering.figures.style import TIME_TICKS, Drawing, legend_below, new_figure, series_style

_METRICS = {
    "m1": "M1\ncalls",
    "m2": "M2\nunits",
    "m3": "M3\nworking units",
    "m4": "M4\nshapes",
    "m5": "M5\ntime",
}
_ORDERS = {
    "original": "original order",
    "analytical": "scheduled with PyTorch's estimates",
    "treering": "scheduled with these estimates",
}
_STREAMS = {"compute": style.BLUE, "communication": style.RED}


def draw_workload(
    coverage: pd.DataFrame, timeline: pd.DataFrame, scaling: pd.DataFrame, origin: str
) -> Iterator[Drawing]:
    if len(coverage):
        yield _coverage(coverage, origin)
    if len(timeline):
        yield _timeline(timeline, origin)
    if len(scaling):
        yield _scaling(scaling, origin)


def _coverage(coverage: pd.DataFrame, origin: str) -> Drawing:
    figure, ((axes,),) = new_figure("What measurements cover", origin, size=(7, 3.6))
    width, bars = 0.8 / len(coverage), []
    for index, row in enumerate(rows_of(coverage)):
        places = np.arange(len(_METRICS)) - 0.4 + (index + 0.5) * width
        colour = style.BLUE if index == len(coverage) - 1 else style.SKY
        bars.append(
            axes.bar(
                places,
                [row[f"{m}_percent"] for m in _METRICS],
                width,
                color=colour,
                label=row["tables"],
            )
        )
        axes.bar_label(bars[-1], fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(_METRICS)), _METRICS.values())
    axes.set(ylim=(0, 108), ylabel="covered (%)")
    legend_below(figure, bars)
    return Drawing(
        "coverage",
        "Only measured and interpolated answers count. Coverage is not accuracy.",
        figure,
    )


def _timeline(timeline: pd.DataFrame, origin: str) -> Drawing:
    orders = list(timeline.groupby("order", sort=False))
    figure, axes = new_figure(
        "Predicted timeline of one step",
        origin,
        len(orders),
        1,
        size=(9, 1.4 + 0.95 * len(orders)),
        sharex=True,
    )
    for panel, (order, own) in zip(axes.flat, orders, strict=True):
        for height, (stream, colour) in enumerate(_STREAMS.items()):
            spans = own[own.stream == stream][["start_us", "duration_us"]].to_numpy()
            # Edges tell collectives apart, but would hide the shortest ops.
            has_edges = stream == "communication" and len(spans) < 100
            edges = {"edgecolor": "white", "linewidth": 0.4 * has_edges}
            panel.broken_barh(
                spans,
                (-height - 0.4, 0.8),
                facecolor=colour,
                antialiased=False,
                rasterized=len(spans) > 2000,
                **edges,
            )
        panel.set_title(
            f"{_ORDERS[str(order)]}: {duration((own.start_us + own.duration_us).max())}", loc="left"
        )
        panel.set(yticks=[], ylim=(-1.5, 0.5))
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_formatter(TIME_TICKS)
    legend_below(figure, [Patch(color=colour, label=stream) for stream, colour in _STREAMS.items()])
    return Drawing(
        "timeline",
        "A prediction, not a measurement. timeline.json has every node, for Perfetto.",
        figure,
    )


def _scaling(scaling: pd.DataFrame, origin: str) -> Drawing:
    figure, ((axes,),) = new_figure("Predicted step time by world size", origin, size=(7.5, 4))
    lines = []
    for index, (order, own) in enumerate(scaling.groupby("order", sort=False)):
        look, guessed = series_style(index) | {"markersize": 6}, own[own.extrapolated]
        lines += axes.plot(own.world_size, own.step_us, label=_ORDERS[str(order)], **look)
        axes.plot(
            guessed.world_size,
            guessed.step_us,
            **look | {"linestyle": "", "markerfacecolor": "white"},
        )
    sizes = sorted(set(scaling.world_size))
    axes.set(xscale="log", xlabel="ranks", ylim=(0, 1.08 * scaling.step_us.max() or None))
    axes.set_xticks(sizes, map(str, sizes))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(TIME_TICKS)
    axes.grid(True)
    hollow = Line2D(
        [],
        [],
        marker="o",
        linestyle="",
        markersize=6,
        color=style.INK,
        markerfacecolor="white",
        label="extrapolated",
    )
    legend_below(figure, [*lines, hollow], 2)
    return Drawing(
        "scaling", "Hollow points rest on sizes, groups or shapes that were not measured.", figure
    )
