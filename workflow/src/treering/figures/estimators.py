"""An estimator's curves over their data, and its predictions against measurements."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from treering.core.phrases import counted
from treering.core.tables import groups_of
from treering.core.vocabulary import bus_factor
from treering.estimators.curve import Curve
from treering.estimators.estimator import Estimator
from treering.figures import style
from treering.figures.style import Drawing, legend_below, new_figure, series_style


def draw_estimator(
    estimator: Estimator, points: pd.DataFrame, validation: pd.DataFrame
) -> Iterator[Drawing]:
    origin = estimator.origin
    if validation.predicted_us.notna().any():
        yield _predicted_against_measured(validation, origin)
    for key, own in groups_of(points, ["collective"]):
        name = key["collective"]
        curves = [
            c
            for c in estimator.collectives.curves
            if c.collective == name and not (c.group or c.stride)
        ]
        figure, ((latency, bandwidth),) = new_figure(
            f"{name}: the fit over its data", origin, 1, 2, size=(9, 4.1)
        )
        handles = []
        for index, curve in enumerate(curves):
            at_place = own[
                (own.world_size == curve.world_size) & (own.nodes.fillna(0) == (curve.nodes or 0))
            ]
            handles += _draw_curve(
                latency, bandwidth, curve, at_place, series_style(index)["color"]
            )
        style.size_axis(latency)
        style.size_axis(bandwidth)
        style.time_axis(latency)
        bandwidth.set(ylabel="bus bandwidth (GB/s)", ylim=(0, None))
        legend_below(figure, handles, 4)
        caption = f"{name}: lines are the estimator's answers, and the band is its 90% interval."
        yield Drawing(f"fit_{name}", caption, figure)


def _draw_curve(
    latency: Axes, bandwidth: Axes, curve: Curve, points: pd.DataFrame, colour: str
) -> list[Line2D]:
    least, most = np.log2([curve.measured_sizes[0], curve.measured_sizes[-1]])
    powers = np.linspace(max(0, least - 4), most + 3, 120)
    log_times, below, above = np.array([curve.at(power) for power in powers]).T
    sizes, times, factor = (
        2**powers,
        np.exp(log_times),
        bus_factor(curve.collective, curve.world_size) / 1e3,
    )
    label = f"{curve.world_size} ranks" + (
        f", {counted(curve.nodes, 'node')}" if curve.nodes else ""
    )
    handles = latency.plot(sizes, times, color=colour, label=label)
    latency.fill_between(
        sizes, times / np.exp(below), times * np.exp(above), color=colour, alpha=0.15, linewidth=0
    )
    bandwidth.plot(sizes, factor * sizes / times, color=colour)
    is_trace = points.source.str.startswith("trace")
    for kind, marker, own in (
        ("sweep", "o", points[~is_trace]),
        ("trace", "x", points[is_trace & ~points.includes_waiting]),
        ("trace, with waiting", "1", points[points.includes_waiting]),
    ):
        if len(own):
            latency.plot(own.size_bytes, own.time_us, marker, color=colour, markersize=5)
            bandwidth.plot(
                own.size_bytes,
                factor * own.size_bytes / own.time_us,
                marker,
                color=colour,
                markersize=5,
            )
            handles.append(
                Line2D(
                    [], [], marker=marker, markersize=5, linestyle="", color=style.INK, label=kind
                )
            )
    return handles


def _predicted_against_measured(validation: pd.DataFrame, origin: str) -> Drawing:
    kinds = groups_of(validation[validation.predicted_us.notna()], ["kind"])
    title = "Predicted against measured, each point left out of the fit"
    figure, axes = new_figure(title, origin, 1, len(kinds), size=(1.5 + 4.5 * len(kinds), 4.8))
    for panel, (key, rows) in zip(axes.flat, kinds, strict=True):
        if rows.pge_us.notna().any():
            panel.plot(
                rows.measured_us,
                rows.pge_us,
                "+",
                color=style.GREY,
                label="PyTorch's method",
                markersize=5,
            )
        for index, (name, own) in enumerate(groups_of(rows, ["name"])):
            look = series_style(index) | {"linestyle": "", "alpha": 0.8}
            panel.plot(own.measured_us, own.predicted_us, label=name["name"], **look)
        ends = [rows.measured_us.min(), rows.measured_us.max()]
        panel.plot(ends, ends, color=style.INK, linewidth=0.7, zorder=0)
        panel.set(xscale="log", xlabel="measured", title=f"{key['kind']}s")
        style.log_ticks(panel.xaxis)
        style.time_axis(panel, "predicted")
        panel.grid(True)
        panel.legend()
    return Drawing("accuracy", f"{title}. On the diagonal, the prediction is right.", figure)
