"""Where a job's time went: by rank and step, by op, and by who waited for whom."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import MaxNLocator

from treering.core.phrases import listed
from treering.core.tables import groups_of, rows_of
from treering.figures import style
from treering.figures.style import Drawing, legend_below, new_figure, series_style, shortened
from treering.traces.timeline import whole_steps

_STATES = {
    "compute_us": ("compute", style.BLUE),
    "overlapped_communication_us": ("overlapped communication", style.GREEN),
    "exposed_communication_us": ("exposed communication", style.RED),
    "copy_us": ("copies", style.YELLOW),
    "idle_us": ("idle", style.LIGHT_GREY),
}
_MOST_BARS = 40


def draw_traces(
    traces: pd.DataFrame,
    steps: pd.DataFrame,
    top_ops: pd.DataFrame,
    waits: pd.DataFrame,
    instances: pd.DataFrame,
) -> Iterator[Drawing]:
    backend = listed(sorted(set(traces.backend.dropna()))) or "one process"
    origin = f"{traces.origin[0]}, {backend} on {listed(sorted(set(traces.device)), 3)}"
    for kind, own in groups_of(steps, ["time_kind"]):
        yield _steps(own, f"{origin}; {kind['time_kind']} time")
    for kind, own in groups_of(top_ops, ["time_kind"]):
        yield _top_ops(own.head(15), f"{origin}; {kind['time_kind']} time")
    if len(waits):
        yield _waits(waits, origin)
    if instances.busbw_GBs.notna().any():
        yield _bandwidth(instances[instances.busbw_GBs.notna()], origin)


def _steps(steps: pd.DataFrame, origin: str) -> Drawing:
    steps = whole_steps(steps)
    shown, note = steps, ""
    if len(steps) > _MOST_BARS:
        # The steps with the most exposed communication, and those with the least: the stragglers.
        ordered = steps.sort_values("exposed_communication_us", kind="stable")
        shown = pd.concat(
            [ordered.head(_MOST_BARS // 2), ordered.tail(_MOST_BARS // 2)]
        ).sort_index()
        note = f" Of {len(steps)} steps, those with the least and the most exposed communication."
    figure, ((axes,),) = new_figure(
        "Time per rank and step", origin, size=(8.5, 1.7 + 0.22 * len(shown))
    )
    left, bars = shown.span_us * 0, []
    for column, (label, colour) in _STATES.items():
        bars.append(
            axes.barh(range(len(shown)), shown[column], left=left, color=colour, label=label)
        )
        left = left + shown[column]
    labels = [
        ", ".join(f"{key} {row[key]}" for key in ("rank", "step") if row[key] is not None)
        or "whole trace"
        for row in rows_of(shown)
    ]
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(style.TIME_TICKS)
    legend_below(figure, bars)
    return Drawing("steps", f"What each rank did in each step.{note}", figure)


def _top_ops(ops: pd.DataFrame, origin: str) -> Drawing:
    figure, ((axes,),) = new_figure(
        "Ops by their own time", origin, size=(8.5, 1.4 + 0.24 * len(ops))
    )
    axes.barh(range(len(ops)), ops.share_percent, color=style.BLUE)
    axes.set_yticks(range(len(ops)), [shortened(name, 55) for name in ops.name], fontsize=8)
    axes.set(ylim=(len(ops) - 0.4, -0.6), xlabel="share of all ops' time (%)")
    return Drawing(
        "top_ops", "The ops that take the most time over all ranks, without collectives.", figure
    )


def _waits(waits: pd.DataFrame, origin: str) -> Drawing:
    figure, ((spent, caused),) = new_figure(
        "Transfer and waiting in collectives", origin, 1, 2, size=(8.5, 3.6)
    )
    bars = [
        spent.bar(waits["rank"], waits.transfer_us, color=style.BLUE, label="transfer"),
        spent.bar(
            waits["rank"],
            waits.wait_us,
            bottom=waits.transfer_us,
            color=style.ORANGE,
            label="waiting",
        ),
    ]
    caused.bar(waits["rank"], waits.caused_wait_us, color=style.RED)
    for axes, title in (
        (spent, "time that each rank spends"),
        (caused, "time that others wait for it"),
    ):
        axes.set(title=title, xlabel="rank")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(style.TIME_TICKS)
    legend_below(figure, bars)
    return Drawing(
        "waits", "The rank that waits least is the one that the others wait for.", figure
    )


def _bandwidth(instances: pd.DataFrame, origin: str) -> Drawing:
    figure, ((axes,),) = new_figure(
        "Achieved bus bandwidth, without waiting", origin, size=(7, 3.8)
    )
    lines = []
    for index, (key, own) in enumerate(groups_of(instances, ["collective", "group_size"])):
        look = series_style(index) | {"linestyle": "", "markersize": 5, "alpha": 0.7}
        label = f"{key['collective']}, {key['group_size']} ranks"
        lines += axes.plot(
            own.size_bytes, own.busbw_GBs, label=label, rasterized=len(own) > 2000, **look
        )
    style.size_axis(axes)
    axes.set(ylabel="bus bandwidth (GB/s)", ylim=(0, None))
    legend_below(figure, lines, 3)
    return Drawing(
        "bandwidth", "A point for each collective that was matched across ranks.", figure
    )
