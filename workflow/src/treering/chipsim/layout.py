"""Where PEs sit, and the route between two of them."""

from itertools import pairwise
from typing import NamedTuple

from treering.config.fabric import FabricSpec
from treering.core.errors import TreeringError
from treering.core.phrases import counted

Router = tuple[int, int]


class FabricError(TreeringError):
    """The topology cannot serve a request, or the simulation went wrong."""


class Address(NamedTuple):
    package: int
    cube: int
    pe: int

    def __str__(self) -> str:
        return f"PE ({self.package}, {self.cube}, {self.pe})"


def router_of(spec: FabricSpec, address: Address) -> Router:
    limits = (spec.packages, spec.cube_columns * spec.cube_rows, spec.pe_columns * spec.pe_rows)
    if not all(0 <= value < limit for value, limit in zip(address, limits, strict=True)):
        has = (
            f"{counted(limits[0], 'package')} of {counted(limits[1], 'cube')} with "
            f"{counted(limits[2], 'PE')}"
        )
        raise FabricError(f"there is no {address}: the fabric has {has}")
    cube_row, cube_column = divmod(address.cube, spec.cube_columns)
    row, column = divmod(address.pe, spec.pe_columns)
    return cube_column * spec.pe_columns + column, cube_row * spec.pe_rows + row


def route(spec: FabricSpec, source: Address, target: Address) -> list[tuple[Router, Router, bool]]:
    """Each step along x and then y, and whether it crosses to another die."""
    (x, y), (end_x, end_y) = router_of(spec, source), router_of(spec, target)
    if source.package != target.package:
        raise FabricError(
            f"{source} and {target} are in different packages, and no link joins those"
        )
    across = [(column, y) for column in range(x, end_x, 1 if end_x > x else -1)]
    down = [(end_x, row) for row in range(y, end_y, 1 if end_y > y else -1)]

    def die(router: Router) -> Router:
        return router[0] // spec.pe_columns, router[1] // spec.pe_rows

    return [(a, b, die(a) != die(b)) for a, b in pairwise([*across, *down, (end_x, end_y)])]


def check_queue(spec: FabricSpec, source: Address, target: Address) -> None:
    steps = route(spec, source, target)
    crossings = sum(crosses for *_, crosses in steps)
    is_neighbour = crossings == 1 and source.pe == target.pe if crossings else len(steps) == 1
    if spec.queues == "neighbours" and not is_neighbour:
        raise FabricError(f"{source} and {target} are not neighbours, so no queue joins them")


def describe_route(spec: FabricSpec, source: Address, target: Address) -> str:
    crossings = [crosses for *_, crosses in route(spec, source, target)]
    hops = counted(crossings.count(False), "hop")
    return f"{hops}, {counted(sum(crossings), 'die crossing')}" if any(crossings) else hops
