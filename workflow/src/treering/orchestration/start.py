"""What happens before the first job: restoring measurements, and the last checks."""

import shutil
from collections.abc import Iterable
from importlib.util import find_spec

from treering.config.placement import LOCAL, launcher_words
from treering.core.errors import TreeringError
from treering.measure import takes
from treering.measure.launches import SweepLaunch
from treering.measure.nccl_tests import find_program
from treering.orchestration.project import Project


def restore_measurements(project: Project) -> list[str]:
    """A failed re-run has cost its job's outputs, but not the take behind them."""
    restored = [
        launch for launch in project.launches.values() if takes.restore(project.raw, launch)
    ]
    return [str(takes.launch_dir(project.raw, launch)) for launch in restored]


def check_programs(project: Project, digests: Iterable[str]) -> None:
    """For the launches that are about to start on this machine."""
    for launch in map(project.launches.__getitem__, digests):
        runner = launch.runner if isinstance(launch, SweepLaunch) else "torch"
        if isinstance(launch, SweepLaunch) and runner == "nccl-tests":
            find_program(launch)
        if runner == "torch" and not find_spec("torch"):
            raise TreeringError(
                "measuring needs PyTorch, which is not installed; run `pip install torch`"
            )
        if launch.launcher != LOCAL:
            program = launcher_words(
                launch.launcher, world_size=launch.world_size, nodes=launch.nodes
            )[0]
            if not shutil.which(program):
                raise TreeringError(f"the launcher {program} is not on PATH")
