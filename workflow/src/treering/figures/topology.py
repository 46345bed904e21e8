"""Trees and rings: rank by rank while that can be read, and node by node beyond."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from treering.core.phrases import counted, numbered
from treering.core.tables import groups_of, rows_of
from treering.figures import style
from treering.figures.style import Drawing, legend_below, new_figure, shortened
from treering.topology.double_tree import NONE
from treering.topology.schemas import VALID

_MOST_RANKS = 64
_MOST_LABELLED_NODES = 48
_LANES_PER_FIGURE = 36
_NOT_LOGGED = "transport not logged"
_COLOURS = {"P2P": style.BLUE, "SHM": style.ORANGE, _NOT_LOGGED: style.GREY}

Row = dict[str, Any]
Point = tuple[float, float]
Edge = tuple[Point, Point, str | None]


def draw_topology(
    communicators: pd.DataFrame, channels: pd.DataFrame, trees: pd.DataFrame, rings: pd.DataFrame
) -> Iterator[Drawing]:
    """Communicators that are wired alike are drawn once, the largest first."""
    checked = channels[(channels.status == VALID)]
    trees = trees.merge(checked[["communicator", "channel", "same_as_channel", "double_tree"]])
    rings = rings[rings.position.notna() & (rings.status != "invalid")]
    own_trees, own_rings = (dict(iter(table.groupby("communicator"))) for table in (trees, rings))
    alike: dict[object, list[Row]] = defaultdict(list)
    for row in sorted(rows_of(communicators), key=lambda row: -row["world_size"]):
        parents = own_trees.get(row["communicator"], trees[:0]).parent
        order = own_rings.get(row["communicator"], rings[:0])["rank"]
        alike[row["world_size"], row["nodes"], hash(tuple(parents)), hash(tuple(order))].append(row)
    for first, *others in alike.values():
        number = first["communicator"]
        if first["world_size"] > 1:
            names = numbered("communicator", (row["communicator"] for row in (first, *others)))
            subject = f"{names}: {first['world_size']} ranks on {counted(first['nodes'], 'node')}"
            origin = f"{first['origin']}, {first['library']}"
            if number in own_trees:
                yield from _trees(f"communicator{number}_trees", subject, origin, own_trees[number])
            if number in own_rings:
                yield _rings(
                    f"communicator{number}_rings", subject, origin, own_rings[number], first
                )


def _look(transport: str | None) -> tuple[str, str]:
    name = transport or _NOT_LOGGED
    return name, _COLOURS.get(name, style.RED if "socket" in name.lower() else style.GREEN)


def _draw_edges(axes: Axes, edges: Sequence[Edge], width: float = 2.0) -> list[Line2D]:
    looks = [_look(transport) for *_, transport in edges]
    lines = [(start, end) for start, end, _ in edges]
    axes.add_collection(
        LineCollection(lines, colors=[c for _, c in looks], linewidths=width, zorder=2)
    )
    return [
        Line2D([], [], color=c, linewidth=2, label=shortened(name))
        for name, c in sorted(set(looks))
    ]


def _draw_vertices(
    axes: Axes, places: Mapping[int, Point], root: int | None, area: float = 250
) -> None:
    fills = [style.INK if vertex == root else "white" for vertex in places]
    xs, ys = zip(*places.values(), strict=True)
    axes.scatter(
        xs,
        ys,
        s=area,
        c=fills,
        edgecolors=style.INK,
        linewidths=0.8,
        zorder=3,
    )
    for vertex, (x, y) in places.items() if area > 100 else ():
        colour = "white" if vertex == root else style.INK
        axes.text(
            x,
            y,
            str(vertex),
            ha="center",
            va="center_baseline",
            fontsize=7.5,
            color=colour,
            zorder=4,
        )


def _bare(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set_xticks([])


def _trees(name: str, subject: str, origin: str, trees: pd.DataFrame) -> Iterator[Drawing]:
    ranks, nodes = trees["rank"].nunique(), trees.node.nunique()
    bands = len(trees[["node", "host"]].drop_duplicates())
    is_large = ranks > _MOST_RANKS or bands > 12
    vertex = "node" if nodes > 1 else "rank"  # With multi-node NVLink, one node is a whole rack.
    panels: dict[object, tuple[list[int], list[Row]]] = {}
    for _, alike in groups_of(trees, ["same_as_channel"]):
        rows = rows_of(alike[alike.channel == alike.channel.iloc[0]])
        rows = _collapsed(rows) if is_large and nodes > 1 else rows
        key = tuple(sorted((row["rank"], row["parent"]) for row in rows))
        panels.setdefault(key, ([], rows))[0].extend(alike.channel.unique())
    titled = [(_tree_title(channels, rows), rows) for channels, rows in panels.values()]
    columns = 1 if is_large or trees.depth.max() > 8 else min(2, len(titled))
    per_figure = 2 if is_large else columns * max(1, min(8, _LANES_PER_FIGURE // (bands + 1)))
    for start in range(0, len(titled), per_figure):
        page = titled[start : start + per_figure]
        down = -(-len(page) // columns)
        height = 3.2 if is_large else 0.45 + 0.36 * max(len(_lanes(rows)[1]) for _, rows in page)
        figure, axes = new_figure(
            f"Trees of {subject}", origin, down, columns, size=(10, 1.1 + down * height)
        )
        handles = []
        for panel in axes.flat[len(page) :]:
            panel.remove()
        for panel, (title, rows) in zip(axes.flat, page, strict=False):
            handles += (
                _draw_node_tree(panel, rows, vertex)
                if is_large
                else _draw_lanes(panel, rows, trees.depth.max())
            )
            panel.set_title(title, loc="left")
        legend_below(figure, handles)
        reading = (
            f"Each circle is a {vertex}"
            if is_large
            else "Each band is a host and each circle a rank"
        )
        yield Drawing(name, f"Trees of {subject}. {reading}; the root is black.", figure)


def _tree_title(channels: list[int], rows: list[Row]) -> str:
    half = {"0": " (tree 0)", "1": " (tree 1)", "neither": " (neither double tree)"}
    return numbered("channel", channels) + half.get(rows[0]["double_tree"], "")


def _collapsed(rows: list[Row]) -> list[Row]:
    """A row for each node, from the rank by which the tree enters it."""
    node_of = {row["rank"]: row["node"] for row in rows} | {NONE: NONE}
    entries: dict[int, Row] = {}
    for row in sorted(rows, key=lambda row: row["depth"]):
        if row["node"] not in entries:
            parent = node_of[row["parent"]]
            depth = entries[parent]["depth"] + 1 if parent != NONE else 0
            entries[row["node"]] = {**row, "rank": row["node"], "parent": parent, "depth": depth}
    return list(entries.values())


def _band(row: Row) -> tuple[int | None, str]:
    """NCCL's nodes can be larger or smaller than hosts."""
    return row["node"], row["host"]


def _lanes(rows: list[Row]) -> tuple[dict[int, Point], list[Row]]:
    """Depth runs across. Each host gets as many lanes as it has ranks at one depth."""
    places: dict[int, Point] = {}
    lanes: list[Row] = []
    for band in dict.fromkeys(map(_band, sorted(rows, key=lambda row: row["rank"]))):
        first, taken = len(lanes), Counter[int]()
        for row in (row for row in rows if _band(row) == band):
            places[row["rank"]] = (row["depth"], first + taken[row["depth"]])
            taken[row["depth"]] += 1
            lanes += [row] * (first + taken[row["depth"]] - len(lanes))
    return places, lanes


def _draw_lanes(axes: Axes, rows: list[Row], deepest: int) -> list[Line2D]:
    places, lanes = _lanes(rows)
    middles = []
    for band in dict.fromkeys(map(_band, lanes)):
        own = [index for index, lane in enumerate(lanes) if _band(lane) == band]
        axes.axhspan(own[0] - 0.44, own[-1] + 0.44, color="#f1f1f1", zorder=0)
        middles.append(((own[0] + own[-1]) / 2, shortened(lanes[own[0]]["host"], 22)))
    edges = [
        (places[r["rank"]], places[r["parent"]], r["transport"])
        for r in rows
        if r["parent"] != NONE
    ]
    handles = _draw_edges(axes, edges)
    _draw_vertices(axes, places, next(row["rank"] for row in rows if row["parent"] == NONE))
    axes.set_yticks(*zip(*middles, strict=True), fontsize=8)
    axes.set(xlim=(-0.5, deepest + 0.5), ylim=(len(lanes) - 0.5, -0.5))
    _bare(axes)
    return handles


def _draw_node_tree(axes: Axes, rows: list[Row], vertex: str = "node") -> list[Line2D]:
    """With nodes in order from left to right, the edges of a double binary tree never cross."""
    places = {row["rank"]: (row["rank"], row["depth"]) for row in rows}
    edges = [
        (places[r["rank"]], places[r["parent"]], r["transport"])
        for r in rows
        if r["parent"] != NONE
    ]
    is_small = len(rows) <= _MOST_LABELLED_NODES
    handles = _draw_edges(axes, edges, 2.0 if is_small else 0.7)
    root = next(row["rank"] for row in rows if row["parent"] == NONE)
    _draw_vertices(axes, places, root, 190 if is_small else max(2, 1500 / len(rows)))
    deepest = max(row["depth"] for row in rows)
    axes.set(
        ylim=(deepest + 0.5, -0.5), ylabel="depth", yticks=range(0, deepest + 1, 1 + deepest // 16)
    )
    axes.margins(x=0.03)
    if not is_small:
        axes.set_xlabel(vertex)
        return handles
    _bare(axes)
    if hosts := {row["rank"]: shortened(row["host"], 18) for row in rows if row["host"]}:
        axes.set_xticks(list(hosts), hosts.values(), rotation=40, ha="right", fontsize=7)
    return handles


def _rings(name: str, subject: str, origin: str, rings: pd.DataFrame, communicator: Row) -> Drawing:
    # The node of a rank that logged nothing is unknown.
    by_node = rings["rank"].nunique() > 32 and rings.node.nunique() > 1 and not rings.node.hasnans
    panels: dict[object, tuple[list[int], list[Row]]] = {}
    for key, own in groups_of(rings, ["channel"]):
        rows = rows_of(own.sort_values("position"))
        if by_node:  # The last rank of each node holds the link that leaves it.
            pairs = zip(rows, [*rows[1:], None], strict=True)
            rows = [
                {**r, "rank": r["node"]}
                for r, after in pairs
                if not after or after["node"] != r["node"]
            ]
        panels.setdefault(tuple(row["rank"] for row in rows), ([], rows))[0].append(key["channel"])
    page = list(panels.values())[:16]
    is_large = max(len(rows) for _, rows in page) > 16
    columns = min(len(page), 3 if is_large else 4)
    side, down = 3.4 if is_large else 2.7, -(-len(page) // columns)
    size = (max(6.0, side * columns), 1.1 + side * down)
    figure, axes = new_figure(f"Rings of {subject}", origin, down, columns, size=size)
    handles = []
    for panel in axes.flat:
        panel.set(aspect="equal", xlim=(-1.25, 1.25), ylim=(-1.25, 1.25))
        panel.set_axis_off()
    for panel, (channels, rows) in zip(axes.flat, page, strict=False):
        handles += _draw_ring(panel, rows, shaded=not by_node and communicator["hosts"] > 1)
        cut = "" if rows[0]["status"] == VALID else ", as far as logged"
        panel.set_title(shortened(numbered("channel", channels), 30) + cut)
    legend_below(figure, handles)
    reading = (
        "Each circle is a node"
        if by_node
        else "Each circle is a rank, and a grey arc joins those of one host"
    )
    more = f" The first 16 of {len(panels)} distinct rings are drawn." if len(panels) > 16 else ""
    return Drawing(
        name, f"Rings of {subject}, clockwise from the black circle. {reading}.{more}", figure
    )


def _draw_ring(axes: Axes, rows: list[Row], *, shaded: bool) -> list[Line2D]:
    is_closed = rows[0]["status"] == VALID
    turn = 2 * math.pi / (len(rows) + 2 * (not is_closed))
    points = [(math.sin(index * turn), math.cos(index * turn)) for index in range(len(rows) + 1)]
    steps = range(len(rows) if is_closed else len(rows) - 1)
    for index in steps if shaded else ():
        if rows[index]["host"] and rows[index]["host"] == rows[(index + 1) % len(rows)]["host"]:
            axes.plot(
                *zip(*points[index : index + 2], strict=True),
                color=style.LIGHT_GREY,
                linewidth=24,
                solid_capstyle="round",
                zorder=0,
            )
    handles = _draw_edges(axes, [(points[i], points[i + 1], rows[i]["transport"]) for i in steps])
    places = {row["rank"]: point for row, point in zip(rows, points, strict=False)}
    _draw_vertices(axes, places, rows[0]["rank"], 190 if len(rows) <= 32 else 300 / len(rows))
    return handles


def draw_double_trees(parents: Sequence[Sequence[int]], depths: Sequence[Sequence[int]]) -> Drawing:
    title = f"The double binary tree over {counted(len(parents[0]), 'node')}"
    figure, axes = new_figure(title, "computed by NCCL's rule, not measured", 2, 1, size=(10, 5.5))
    for half, panel in enumerate(axes.flat):
        pairs = enumerate(zip(parents[half], depths[half], strict=True))
        rows = [
            {"rank": n, "parent": up, "depth": d, "host": None, "transport": None}
            for n, (up, d) in pairs
        ]
        _draw_node_tree(panel, rows)
        panel.set_title(f"tree {half}", loc="left")
    caption = (
        f"{title}. Each tree carries half of the data, "
        "and a leaf of one is an inner node of the other."
    )
    return Drawing("double_binary_trees", caption, figure)
