"""The files that the jobs of a workload hand to each other."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from treering.core.errors import InputError, Problem, StrPath
from treering.core.files import read_json, write_json
from treering.core.problems import PROBLEMS
from treering.graphs.format import Graph, read_graph, read_lazily

ORIGINAL, ANALYTICAL, TREERING = "original", "analytical", "treering"
PLANS_VERSION = 1


class Plan(NamedTuple):
    """What PyTorch says of one graph."""

    analytical_us: dict[str, float]
    orders: dict[str, list[str]]


def rank_file(folder: Path, rank: int) -> Path:
    return folder / f"rank{rank}.json"


def scaling_file(folder: Path, world_size: int) -> Path:
    return folder / "scaling" / f"world{world_size}.json"


def rank_files(sources: Iterable[StrPath]) -> list[Path]:
    """Sources are dumped files, or the one folder of a built workload."""
    paths = map(Path, sources)
    return [
        file
        for path in paths
        for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])
    ]


def find_unreadable(sources: Iterable[StrPath]) -> list[Problem]:
    problems = []
    for file in rank_files(sources):
        try:
            read_lazily(file)
        except InputError as error:
            problems.append(error.as_problem())
    return problems


def readable(sources: Iterable[StrPath], problems_file: StrPath) -> list[Path]:
    left_out = set(map(Path, PROBLEMS.read(problems_file).file))
    return [path for path in map(Path, sources) if path not in left_out]


def lowest_rank_graphs(sources: Sequence[StrPath]) -> tuple[list[Graph], list[Path]]:
    """The graphs of one step, and the files that hold the same code compiled again."""
    places = []
    for position, file in enumerate(rank_files(sources)):
        head = read_lazily(file)
        places.append((position if head.rank is None else head.rank, head.index, file, head.frame))
    lowest, step, again = min(places)[0], [], []
    versions: dict[int, int] = {}
    for _, _, file, frame in sorted(place for place in places if place[0] == lowest):
        if frame is None or versions.setdefault(*frame) == frame[1]:
            step.append(read_graph(file))
        else:
            again.append(file)
    return step, again


def scaling_steps(sources: Sequence[StrPath]) -> list[list[Graph]]:
    """The step at each further world size, which only a built workload has."""
    others = [read_graph(file) for file in Path(sources[0]).glob("scaling/*.json")]
    others.sort(key=lambda graph: graph.world_size or 0)
    return [[graph] for graph in others]


def write_plans(plans: list[list[Plan]], path: StrPath) -> None:
    document = {"plans": [[plan._asdict() for plan in step] for step in plans]}
    write_json(document, path, version=PLANS_VERSION, indent=None)


def read_plans(path: StrPath) -> list[list[Plan]]:
    steps: list[list[dict[str, Any]]] = read_json(path, version=PLANS_VERSION)["plans"]
    return [[Plan(**plan) for plan in step] for step in steps]
