"""Check that a launch measured what was asked for, all of it, and correctly."""

from pathlib import Path
from typing import Any

from treering.core.errors import InputError, MeasurementError
from treering.core.phrases import listed
from treering.core.sizes import format_size
from treering.core.vocabulary import DEFAULT, DTYPE_BYTES, SHARDED
from treering.measure.launches import SweepLaunch
from treering.measure.plan import buffer_sizes
from treering.sweeps.read import read_runs
from treering.sweeps.runs import Run
from treering.topology.debug_log import parse_debug_logs

_ALIGNMENT_BYTES = 16  # nccl-tests rounds each rank's part down to this.


def check_timings(launch: SweepLaunch, perf_log: Path) -> list[Run]:
    try:
        runs = read_runs(perf_log)
    except InputError as error:
        raise MeasurementError(f"the output {error.cause}") from None
    for run in sorted(runs, key=lambda run: -run.copies):
        if run.world_size == 1 and run.copies == 1 and not run.failure:
            raise MeasurementError("each process ran alone; build nccl-tests with MPI=1")
        if defect := run.defect() or next(iter(run.unreadable_rows), None):
            raise MeasurementError(defect[1])
        if run.world_size != launch.world_size:
            raise MeasurementError(f"{run.world_size} ranks ran, not {launch.world_size}")
    rows = [row for run in runs for row in run.rows]
    if other := {row.dtype for row in rows} - {launch.dtype}:
        raise MeasurementError(f"it ran {listed(other)}, since this build has no {launch.dtype}")
    if any(row.half.check is None for row in rows):
        raise MeasurementError("its results were not checked for wrong values")
    _check_sizes(launch, runs, [row.size_bytes for row in rows])
    return runs


def _check_sizes(launch: SweepLaunch, runs: list[Run], printed: list[int]) -> None:
    sizes, slack = buffer_sizes(launch), 1
    if launch.runner == "nccl-tests":
        limit = min(run.reduced_max_bytes or launch.sizes[-1] for run in runs)
        sizes = [size for size in launch.sizes if size <= limit]
        is_split = launch.collective in SHARDED or launch.collective == "hypercube"
        element = DTYPE_BYTES[launch.dtype]
        slack = launch.world_size * max(_ALIGNMENT_BYTES, 4 * element) if is_split else element
    for index, size in enumerate(sizes * launch.cycles):
        arrived = index < len(printed) and 0 <= size - printed[index] < slack
        if not arrived and (launch.collective != "all_to_allv" or index >= len(printed)):
            cycle = index // len(sizes) + 1
            raise MeasurementError(f"the row for {format_size(size)} is missing in cycle {cycle}")
    if len(printed) > len(sizes) * launch.cycles:
        raise MeasurementError(f"it printed {len(printed)} rows, not {len(sizes) * launch.cycles}")


def confirm_settings(launch: SweepLaunch, debug_log: Path) -> dict[str, Any]:
    """What NCCL's own log says was used. Raises MeasurementError if that is something else."""
    log = parse_debug_logs([debug_log])
    choices = [
        choice for _, choice in log.choices if choice.collective in (launch.collective, None)
    ]
    confirmed: dict[str, Any] = {}
    for what, variable, wanted, used in (
        ("algorithm", "NCCL_ALGO", launch.algorithm, {choice.algorithm for choice in choices}),
        ("protocol", "NCCL_PROTO", launch.protocol, {c.protocol for c in choices if c.protocol}),
    ):
        if wanted == DEFAULT:
            continue
        if used - {wanted}:
            raise MeasurementError(
                f"{what} {wanted} was forced, but NCCL used {listed(sorted(used))}"
            )
        was_read = variable in log.settings
        confirmed[what] = "used" if used else "read by NCCL" if was_read else "unconfirmed"
    counts = {member.channels for member in log.members if member.channels}
    if launch.channels and counts and launch.channels not in counts:
        raise MeasurementError(
            f"{launch.channels} channels were forced, but NCCL set up {listed(counts)}"
        )
    return {
        "confirmed": confirmed,
        "channels_used": max(counts, default=None),
        "library": next(iter(log.versions), None),
    }
