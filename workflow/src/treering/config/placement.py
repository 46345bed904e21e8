"""Where and how the ranks of a measurement start."""

import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from treering.config.base import Count, Positive, Section, choice

LOCAL = "local"
_LAUNCHERS = {
    "srun": "srun --nodes={nodes} --ntasks={world_size} --ntasks-per-node={ranks_per_node}",
    "mpirun": "mpirun -np {world_size} -N {ranks_per_node}",
}


def launcher_words(launcher: str, *, world_size: int, nodes: int) -> list[str]:
    """The launcher's words, which go in front of a rank's command. No shell reads them."""
    if launcher == LOCAL:
        return []
    values = {"world_size": world_size, "nodes": nodes, "ranks_per_node": world_size // nodes}
    template = _LAUNCHERS.get(launcher, launcher)
    return [word.format(**values) for word in shlex.split(template)]


def _check_launcher(value: Any) -> str:
    launcher = shlex.join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if launcher.lower() in (LOCAL, *_LAUNCHERS):
        return launcher.lower()
    try:
        words = launcher_words(launcher, world_size=2, nodes=1)
    except (KeyError, IndexError, AttributeError, ValueError) as error:
        known = "{world_size}, {nodes} and {ranks_per_node}"
        raise ValueError(f"cannot read this template ({error}); it may use {known}") from None
    if len(words) < 2:
        example = "mpiexec -n {world_size} -ppn {ranks_per_node}"
        raise ValueError(f"use local, srun, mpirun, or a template such as {example!r}")
    return launcher


class Placement(Section):
    backend: Annotated[Literal["auto", "nccl", "gloo"], choice("auto", "nccl", "gloo")] = "auto"
    """For `torch`: `nccl`, `gloo`, or `auto`, which is NCCL where there are two or more GPUs."""
    launcher: Annotated[str, BeforeValidator(_check_launcher)] = LOCAL
    """`local`, `srun`, `mpirun` or a command with `{world_size}`, `{nodes}`, `{ranks_per_node}`."""
    ranks_per_node: Count | None = None
    """Ranks on one node, a GPU each. Unset, all ranks share one node."""
    timeout_s: Positive = 900
    """Deadline of one launch. Changing it repeats no measurement."""
    exclusive: bool = True
    """On a cluster, ask for whole nodes."""
    campaign: Annotated[str, BeforeValidator(str)] | None = None
    """Any label. A new one measures afresh, and the data of the old one stays."""

    def nodes_for(self, world_size: int) -> int:
        """How many nodes these ranks fill. Raises ValueError if they cannot be placed."""
        per_node = min(self.ranks_per_node or world_size, world_size)
        if per_node < world_size and self.launcher == LOCAL:
            raise ValueError(
                f"{world_size} ranks need more than one node of {per_node}; set a launcher"
            )
        if world_size % per_node:
            raise ValueError(f"{world_size} ranks do not fill whole nodes of {per_node}")
        return world_size // per_node
