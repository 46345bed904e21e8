"""What a launch asks of a cluster: in plain words, and in those of the Slurm executor."""

import math
from typing import Any

from treering.config.placement import LOCAL, Placement
from treering.measure.launches import Launch, SweepLaunch

_COMMANDS_PER_LAUNCH = 2  # The timed run and the debug run each have the deadline.

LAUNCH_RESOURCES = (
    "nodes",
    "ranks_per_node",
    "gpus_per_node",
    "exclusive",
    "mpi",
    "tasks",
    "tasks_per_node",
    "cpus_per_task",
    "mem_mb",
    "runtime",
    "slurm_extra",
)


def launch_resources(launch: Launch, placement: Placement) -> dict[str, Any]:
    """None stands for a resource that is not asked for."""
    per_node = launch.world_size // launch.nodes
    is_simulated = isinstance(launch, SweepLaunch) and launch.runner == "fabric"
    has_launcher = launch.launcher != LOCAL
    tasks_per_node = per_node if has_launcher else 1
    exclusive = int(placement.exclusive and not is_simulated)
    gpus = 0 if launch.backend == "gloo" or is_simulated else per_node
    # With `gres`, the executor would count `tasks` for each GPU.
    extra = ["--exclusive"] * exclusive + [f"--gpus-per-node={gpus}"] * bool(gpus)
    largest = max(getattr(launch, "sizes", [0])) if launch.backend == "gloo" or is_simulated else 0
    return {
        "nodes": launch.nodes,
        "ranks_per_node": 1 if is_simulated else per_node,
        "gpus_per_node": gpus,
        "exclusive": exclusive,
        # A job that names `mpi` runs its command once, and leaves the ranks to our launcher.
        "mpi": launch.launcher.split()[0] if has_launcher else None,
        # The executor refuses one task per node, so that case is spelt as a total.
        "tasks": None if tasks_per_node > 1 else launch.nodes,
        "tasks_per_node": tasks_per_node if tasks_per_node > 1 else None,
        "cpus_per_task": 1 if is_simulated else 2 if has_launcher else per_node + 1,
        "mem_mb": (1 if is_simulated else per_node) * (2000 + 6 * largest // 10**6),
        "runtime": math.ceil(_COMMANDS_PER_LAUNCH * placement.timeout_s / 60) + 2,
        "slurm_extra": " ".join(extra) or None,
    }
