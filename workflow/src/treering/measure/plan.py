"""Turn config entries into launches, and say which combinations cannot run and why."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from treering.config.hops import PATHS, Hops
from treering.config.placement import LOCAL, Placement
from treering.config.sweeps import MeasuredSweep
from treering.config.traces import Capture
from treering.core.vocabulary import COLLECTIVES, DEFAULT, DTYPE_BYTES, SHARDED
from treering.measure.launches import CaptureLaunch, HopsLaunch, Launch, SweepLaunch

NCCL_TESTS_DTYPES = {
    **{name: name for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "bfloat16")},
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}
_DTYPES = {
    "nccl-tests": tuple(NCCL_TESTS_DTYPES),
    "torch": ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64"),
    "fabric": ("float32", "float16", "float64", "int32", "int64"),
}
_COLLECTIVES = {
    "nccl-tests": COLLECTIVES,
    "torch": ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"),
    "fabric": ("all_reduce",),
}
# NCCL builds the other collectives from sends and receives, whatever NCCL_ALGO says.
_ALGORITHMS = {
    "all_reduce": ("Ring", "Tree", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree"),
    "all_gather": ("Ring", "CollNetDirect", "NVLS", "PAT"),
    "reduce_scatter": ("Ring", "CollNetDirect", "NVLS", "PAT"),
    "broadcast": ("Ring",),
    "reduce": ("Ring",),
}
_HOP_SIZES = [64, 1 << 10, 16 << 10, 256 << 10, 4 << 20]

# For a launch, how many GPUs it would find here; None if that is unknown or no longer matters.
GpuCount = Callable[[Launch], int | None]


@dataclass(frozen=True, slots=True)
class SweepPlan:
    launches: list[SweepLaunch]  # In the order in which they run.
    skipped: list[str]


def plan_sweep(
    sweep: MeasuredSweep, gpus: GpuCount, fabric: dict[str, Any] | None = None
) -> SweepPlan:
    launches: dict[str, SweepLaunch] = {}
    skipped: dict[str, None] = {}
    for world_size in sweep.world_sizes:
        try:
            place = _placed(sweep, world_size)
        except ValueError as error:
            skipped[str(error)] = None
            continue
        for launch in _combinations(sweep, place, fabric):
            if reason := find_obstacle(launch) or lacks_gpus(launch, gpus(launch)):
                skipped[reason] = None
            else:
                launches.setdefault(launch.digest, launch)
    # Reversing every second round cancels a steady drift, such as a GPU warming up.
    rounds = [
        [replace(launch, replicate=number + 1) for launch in launches.values()][:: (-1) ** number]
        for number in range(1 if sweep.runner == "fabric" else sweep.replicates)
    ]
    return SweepPlan([launch for own in rounds for launch in own], list(skipped))


def _placed(placement: Placement, world_size: int) -> dict[str, Any]:
    return {
        "world_size": world_size,
        "nodes": placement.nodes_for(world_size),
        "launcher": placement.launcher,
        "backend": None if placement.backend == "auto" else placement.backend,
        "campaign": placement.campaign,
    }


def _combinations(
    sweep: MeasuredSweep, place: dict[str, Any], fabric: dict[str, Any] | None
) -> Iterator[SweepLaunch]:
    environments = [dict(zip(sweep.env, v, strict=True)) for v in product(*sweep.env.values())]
    simulated = sweep.runner == "fabric"
    for collective, dtype, env, channels, protocol, algorithm in product(
        sweep.collectives,
        sweep.dtypes,
        environments,
        sweep.channels,
        sweep.protocols,
        sweep.algorithms,
    ):
        tunable = collective in _ALGORITHMS
        if simulated and algorithm == DEFAULT:
            algorithm = "Ring"
        yield SweepLaunch(
            **place,
            runner=sweep.runner,
            collective=collective,
            algorithm=algorithm if tunable else DEFAULT,
            protocol=protocol if tunable else DEFAULT,
            channels=channels if tunable else None,
            dtype=dtype,
            env=env or None,
            sizes=sweep.sizes.series(),
            # A simulation gives the same time twice. Two cycles show that it has no noise.
            cycles=2 if simulated else sweep.cycles,
            iterations=1 if simulated else sweep.iterations,
            warmup=0 if simulated else sweep.warmup,
            replicate=1,
            nccl_tests_dir=sweep.nccl_tests_dir,
            fabric=fabric,
        )


def needs_nccl(launch: Launch) -> bool:
    if launch.backend == "nccl" or not isinstance(launch, SweepLaunch):
        return launch.backend == "nccl"
    return (
        launch.runner == "nccl-tests"
        or launch.algorithm not in (DEFAULT, "Ring", "Tree")
        or launch.protocol != DEFAULT
        or launch.channels is not None
        or any("CCL_" in name for name in launch.env or ())
    )


def find_obstacle(launch: SweepLaunch) -> str | None:
    runner = launch.runner
    if launch.collective not in _COLLECTIVES[runner]:
        return f"the {runner} runner has no {launch.collective}"
    if launch.dtype not in _DTYPES[runner]:
        return f"the {runner} runner has no {launch.dtype}"
    if launch.algorithm != DEFAULT and launch.algorithm not in _ALGORITHMS[launch.collective]:
        return f"there is no {launch.algorithm} algorithm for {launch.collective}"
    if needs_nccl(launch) and (launch.backend == "gloo" or runner == "fabric"):
        backend = "the fabric" if runner == "fabric" else "gloo"
        return f"{backend} has only Ring and Tree, and no protocols, channels or NCCL variables"
    if not buffer_sizes(launch):
        return f"every size is too small for {launch.collective} over {launch.world_size} ranks"
    if launch.fabric and launch.world_size > (elements := _element_count(launch.fabric)):
        return f"a package of the fabric has {elements} PEs, not {launch.world_size}"
    return None


def _element_count(fabric: dict[str, Any]) -> int:
    count: int = (
        fabric["cube_columns"] * fabric["cube_rows"] * fabric["pe_columns"] * fabric["pe_rows"]
    )
    return count


def lacks_gpus(launch: Launch, gpus: int | None) -> str | None:
    uses_gpus = gpus is not None and (needs_nccl(launch) or (launch.backend is None and gpus >= 2))
    if getattr(launch, "runner", None) == "fabric" or launch.launcher != LOCAL:
        return None
    if uses_gpus and launch.world_size > (gpus or 0):
        return f"{launch.world_size} ranks need a GPU each, and this machine has {gpus}"
    return None


def buffer_sizes(launch: SweepLaunch) -> list[int]:
    """The sizes that treering's own runners print: whole elements, and equal parts per rank."""
    unit = DTYPE_BYTES[launch.dtype] * (launch.world_size if launch.collective in SHARDED else 1)
    return sorted({size // unit * unit for size in launch.sizes} - {0})


def plan_capture(capture: Capture) -> CaptureLaunch:
    return CaptureLaunch(
        **_placed(capture, capture.world_size),
        steps=capture.steps,
        warmup=capture.warmup,
        model=capture.model.model_dump(),
    )


def plan_hops(hops: Hops) -> HopsLaunch:
    return HopsLaunch(
        **_placed(hops, hops.world_size),
        sizes=sorted(hops.sizes or _HOP_SIZES),
        paths=[path for path in PATHS["torch"] if path in (hops.paths or PATHS["torch"])],
        all_pairs=hops.all_pairs,
        iterations=hops.iterations,
    )
