"""One look for all figures, and the folder that they are saved in."""

import re
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from treering.core.phrases import duration
from treering.core.sizes import format_size
from treering.figures.index import INDEX, INDEX_FILE

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#F0E442",
)  # fmt: skip
GREY, LIGHT_GREY, INK = "#8a8a8a", "#e4e4e4", "#222222"
_MARKERS = "osD^vPX"
MOST_FIGURES = 40
TIME_TICKS = FuncFormatter(lambda value, _: duration(value) if value else "0")

matplotlib.rcParams.update(
    {
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "axes.titlesize": 9.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#ececec",
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "lines.markersize": 3.5,
        "lines.linewidth": 1.4,
        "savefig.dpi": 110,
        "svg.fonttype": "none",
        "svg.hashsalt": "treering",
        "text.parse_math": False,  # A dollar sign in a name is only text.
    }
)


@dataclass(frozen=True, slots=True)
class Drawing:
    name: str
    caption: str
    figure: Figure


def series_style(index: int) -> dict[str, Any]:
    dashes = ("-", "--", ":", "-.")[index // len(COLOURS) % 4]
    return {"color": COLOURS[index % 7], "marker": _MARKERS[index % 7], "linestyle": dashes}


def shortened(text: object, most: int = 40) -> str:
    text = " ".join(str(text).split())
    # The middle goes, since host names differ at their ends.
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def new_figure(
    title: str,
    origin: str,
    rows: int = 1,
    columns: int = 1,
    *,
    size: tuple[float, float],
    **shared: Any,
) -> tuple[Figure, Any]:
    """A grid of axes under a title, and a line that says where the numbers came from."""
    figure = Figure(figsize=size)
    width = int(size[0] * 12)
    lines = [*textwrap.wrap(title, width, max_lines=2), *textwrap.wrap(origin, width, max_lines=2)]
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10)
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def size_axis(axes: Axes, label: str = "message size") -> None:
    axes.set_xscale("log", base=2)
    low, high = axes.get_xlim()
    powers = [power for power in range(50) if low <= 2**power <= high]
    step = next(step for step in (1, 2, 3, 5, 10) if len(powers) <= 6 * step)
    if len(powers) > 1:
        axes.set_xticks([2**power for power in powers if power % step == 0])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_size(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(axis="x", labelsize=8)
    axes.set_xlabel(label)
    axes.grid(True)


def log_ticks(axis: Axis, label: Any = duration) -> None:
    """For a log axis, in microseconds unless `label` formats something else."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 200 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(map(float, steps))))
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(value)))
    axis.set_minor_formatter(NullFormatter())


def time_axis(axes: Axes, label: str = "time") -> None:
    axes.set_yscale("log")
    log_ticks(axes.yaxis)
    axes.set_ylabel(label)


def legend_below(figure: Figure, handles: Iterable[Any], columns: int = 5) -> None:
    distinct = {handle.get_label(): handle for handle in handles}
    figure.legend(distinct.values(), distinct.keys(), loc="outside lower center", ncols=columns)


def save_figure(figure: Figure, stem: Path, suffixes: Iterable[str] = (".png", ".svg")) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The SVG still has the text.
        for suffix in suffixes:
            undated = {"Date": None} if suffix == ".svg" else None
            figure.savefig(stem.with_name(stem.name + suffix), metadata=undated)
            figure.set_layout_engine("none")  # Once is enough.


def save_drawings(drawings: Iterable[Drawing], folder: str | Path) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, str]] = []
    remaining = iter(drawings)
    for drawing in islice(remaining, MOST_FIGURES):
        name = re.sub(r"[^\w-]+", "_", drawing.name)[:100].strip("_")
        if any(row["figure"] == name for row in rows):
            name = f"{name}_{len(rows) + 1}"
        save_figure(drawing.figure, Path(folder, name))
        rows.append({"figure": name, "caption": drawing.caption})
    if next(remaining, None):
        rows[-1]["caption"] += (
            f" Only the first {MOST_FIGURES} figures are drawn; the tables have all."
        )
    INDEX.write(INDEX.from_rows(rows), Path(folder, INDEX_FILE))
