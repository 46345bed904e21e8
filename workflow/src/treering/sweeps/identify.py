"""Which collective a table shows. Before 2.16.7, nccl-tests did not say."""

from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES, bus_factor, collectives
from treering.sweeps.runs import Layout, Row, Run


class _Traits(NamedTuple):
    sharded: bool
    reduces: bool
    rooted: bool


_TRAITS = {
    "all_reduce": _Traits(sharded=False, reduces=True, rooted=False),
    "reduce": _Traits(sharded=False, reduces=True, rooted=True),
    "broadcast": _Traits(sharded=False, reduces=False, rooted=True),
    "send_recv": _Traits(sharded=False, reduces=False, rooted=False),
    "reduce_scatter": _Traits(sharded=True, reduces=True, rooted=False),
    "all_gather": _Traits(sharded=True, reduces=False, rooted=False),
    "all_to_all": _Traits(sharded=True, reduces=False, rooted=False),
    "hypercube": _Traits(sharded=True, reduces=False, rooted=False),
    "gather": _Traits(sharded=True, reduces=False, rooted=True),
    "scatter": _Traits(sharded=True, reduces=False, rooted=True),
}
_NEVER_CHECKED_IN_PLACE = ("all_to_all", "send_recv")


def possible_collectives(run: Run, world_size: int | None) -> list[str]:
    """Every collective that could have printed these rows."""
    # Bandwidths are printed with two decimals, so the largest tell the most.
    rows = sorted(run.rows, key=lambda row: row.half.algbw_GBs)[-3:]
    if world_size is None or run.layout is None:
        return list(_TRAITS)
    layout = run.layout
    return [name for name in _TRAITS if all(_fits(name, r, layout, world_size) for r in rows)]


def identify_collective(run: Run, world_size: int | None) -> str | None:
    if run.printed_collective:
        return run.printed_collective
    possible = possible_collectives(run, world_size)
    if len(possible) > 1 and len(run.mentioned_collectives) == 1:
        possible = [name for name in possible if name in run.mentioned_collectives]
    return possible[0] if len(possible) == 1 else None


def bandwidth_doubt(run: Run, collective: str | None, world_size: int | None) -> str | None:
    """Why the printed bandwidths speak against this collective or this number of ranks."""
    if collective is None or world_size is None or not run.rows:
        return None
    row = max(run.rows, key=lambda row: row.half.algbw_GBs)
    layout = run.layout or Layout(counts_wrong=False)
    if not row.half.algbw_GBs > 0 or _fits_ratio(collective, row, layout, world_size):
        return None
    return (
        f"its busbw is {row.half.busbw_GBs / row.half.algbw_GBs:.3f} times its algbw, which does "
        f"not fit {collective} over {world_size} ranks; check the collective and the device list"
    )


def named_collective(program: str) -> str | None:
    """What a binary's name says. A fork's own test keeps its name, and other names say nothing."""
    test, suffix, _ = program.rpartition("/")[2].partition("_perf")
    return collectives.get(test) or (test if suffix else None)


def _fits(collective: str, row: Row, layout: Layout, world_size: int) -> bool:
    traits = _TRAITS[collective]
    if row.dtype in DTYPE_BYTES:
        parts = world_size if traits.sharded else 1
        if row.size_bytes != row.elements * DTYPE_BYTES[row.dtype] * parts:
            return False
    prints_redop = traits.reduces or (collective == "send_recv" and layout.counts_wrong)
    if prints_redop != (row.redop is not None) or traits.rooted != (row.root is not None):
        return False
    return _fits_checks(collective, row, layout) and _fits_ratio(
        collective, row, layout, world_size
    )


def _fits_ratio(collective: str, row: Row, layout: Layout, world_size: int) -> bool:
    factors = [1.0 if collective == "hypercube" else bus_factor(collective, world_size)]
    if collective in ("all_gather", "reduce_scatter") and not layout.counts_wrong:
        factors.append(1.0)  # Before 2.9 the factor was part of algbw.
    algbw, busbw = row.half.algbw_GBs, row.half.busbw_GBs
    return any(abs(busbw - f * algbw) <= 0.0051 * (1 + f) + 0.002 * busbw for f in factors)


def _fits_checks(collective: str, row: Row, layout: Layout) -> bool:
    if not layout.counts_wrong:
        # Of the tests that reduce nothing, only alltoall had a (blank) redop column.
        is_old_2x = layout.time_unit_us == 1
        keeps_column = _TRAITS[collective].reduces or collective == "all_to_all"
        return not is_old_2x or _TRAITS[collective].rooted or keeps_column == layout.has_redop
    if row.out_of_place and row.in_place and row.out_of_place.check is not None:
        return (row.in_place.check is None) == (collective in _NEVER_CHECKED_IN_PLACE)
    return True
