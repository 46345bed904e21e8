"""A plot for each hop with both paths, an overview, and heat maps of all pairs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from treering.core.phrases import duration
from treering.core.tables import groups_of, rows_of
from treering.figures import style
from treering.figures.style import Drawing, new_figure, series_style
from treering.sweeps.labels import describe_origin


def draw_hops(
    summary: pd.DataFrame, pairs: pd.DataFrame, slow_links: pd.DataFrame
) -> Iterator[Drawing]:
    origin = describe_origin(rows_of(summary.head(1))[0])
    hops = list(summary.groupby("hop", sort=False))
    if len(hops) > 1:
        down = -(-min(len(hops), 12) // 2)
        figure, axes = new_figure(
            "Time of a message by hop", origin, down, 2, size=(9, 0.8 + 2.9 * down), sharey=True
        )
        for panel in axes.flat[len(hops) :]:
            panel.remove()
        for panel, (hop, own) in zip(axes.flat, hops, strict=False):
            _draw_hop(panel, own, str(hop))
        yield Drawing("overview", "All hops on one scale.", figure)
    for path, own in groups_of(pairs, ["path"]):
        if len(own) > 1 and own.latency_ns.notna().any():
            yield _heat_maps(path["path"], own, slow_links[slow_links.path == path["path"]], origin)
    for hop, own in hops:
        figure, ((axes,),) = new_figure(str(hop), origin, size=(6.5, 3.7))
        _draw_hop(axes, own, own.label.iloc[0])
        yield Drawing(str(hop), f"{hop}: {own.label.iloc[0]}.", figure)


def _draw_hop(axes: Axes, points: pd.DataFrame, title: str) -> None:
    for index, (path, own) in enumerate(points.groupby("path", sort=False)):
        axes.plot(own.size_bytes, own.total_ns / 1e3, label=path, **series_style(index))
    messages = points.messages.iloc[0]
    style.size_axis(axes)
    style.time_axis(axes, "time" if messages == 1 else f"time of {messages} messages")
    axes.set_title(style.shortened(title, 70))
    axes.legend()


def _heat_maps(path: str, pairs: pd.DataFrame, slow_links: pd.DataFrame, origin: str) -> Drawing:
    ranks = int(pairs.target.max()) + 1
    figure, (panels,) = new_figure(f"All pairs of ranks, by {path}", origin, 1, 2, size=(9, 4.3))
    for axes, values, title, colours, text in (
        (panels[0], pairs.latency_ns / 1e3, "latency (µs)", "cividis", duration),
        (panels[1], pairs.bandwidth_GBs, "bandwidth (GB/s)", "cividis_r", "{:.3g}".format),
    ):
        grid = np.full((ranks, ranks), np.nan)
        grid[pairs.source, pairs.target] = grid[pairs.target, pairs.source] = values
        # From zero, so that small differences look small.
        figure.colorbar(axes.imshow(grid, cmap=colours, vmin=0), ax=axes, shrink=0.85)
        for y, x in np.argwhere(~np.isnan(grid)) if ranks <= 8 else []:
            box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            axes.text(x, y, text(grid[y, x]), ha="center", va="center", fontsize=7, bbox=box)
        for source, target in zip(slow_links.source, slow_links.target, strict=True):
            axes.add_patch(
                Rectangle(
                    (target - 0.5, source - 0.5), 1, 1, fill=False, color=style.RED, linewidth=2.5
                )
            )
        axes.set(title=title, xlabel="rank", ylabel="rank")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    return Drawing(
        f"pairs_{path}",
        f"Each pair by {path}. Yellow is worse, and a frame marks a slow link.",
        figure,
    )
