"""The commands of one launch: started, logged and remembered for its receipt."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treering.config.placement import LOCAL, launcher_words
from treering.config.sweeps import MANAGED_VARIABLES
from treering.core.errors import MeasurementError
from treering.measure.launches import Launch
from treering.measure.machine import nccl_variables
from treering.measure.processes import run_with_deadline

Variables = Mapping[str, str | None]  # None unsets.
ERROR_MARK = "treering error: "


class Session:
    def __init__(self, launch: Launch, take: Path, timeout_s: float) -> None:
        self.launch = launch
        self.take = take
        self.timeout_s = timeout_s
        self.commands: list[dict[str, Any]] = []
        self.scratch = take.resolve() / "scratch"
        self.scratch.mkdir()

    def rank_program(self, module: str, launch: Launch | None = None) -> list[str]:
        launch = launch or self.launch
        settings = self.scratch / f"{launch.digest}.json"
        settings.write_text(json.dumps(launch.settings()))
        return [sys.executable, "-m", f"treering.measure.workers.{module}", str(settings)]

    def run(
        self,
        program: Sequence[str],
        output: Path,
        variables: Variables | None = None,
        *,
        ranks: int | None = None,
    ) -> int:
        """Append the output of `program` to a file, and return its exit status."""
        launch, variables = self.launch, variables or {}
        # A variable left in the user's shell would make the labels of a measurement false.
        unset = [n for n in os.environ if n in MANAGED_VARIABLES or n.startswith("NCCL_DEBUG")]
        settings = {**dict.fromkeys(unset), **variables}
        env = {
            name: value for name, value in {**os.environ, **settings}.items() if value is not None
        }
        world_size, nodes = (ranks, 1) if ranks else (launch.world_size, launch.nodes)
        command = launcher_words(launch.launcher, world_size=world_size, nodes=nodes)
        recorded = {**nccl_variables(env), **{name: env[name] for name in variables if name in env}}
        if launch.launcher != LOCAL:
            # mpirun passes no variables on, and other launchers each have their own flag for it.
            command += ["env", *(f"{name}={value}" for name, value in recorded.items())]
        command += program
        self.commands.append({"command": shlex.join(command), "variables": recorded})
        print(f"$ {shlex.join(command)}", flush=True)
        with output.open("ab+") as file:
            start = file.tell()
            status = run_with_deadline(command, env=env, output=file, timeout_s=self.timeout_s)
            file.seek(start)
            shutil.copyfileobj(file, sys.stdout.buffer)  # The job's log outlives a failure.
        sys.stdout.flush()
        (self.scratch / "rendezvous").unlink(missing_ok=True)
        if status is None:
            raise MeasurementError(
                f"the launch was stopped at its deadline of {self.timeout_s:g} s; "
                "if it was not hanging, raise timeout_s"
            )
        return status


def explain_exit(status: int, output: Path) -> MeasurementError:
    """Quote the program's own reason, or else its last words."""
    lines = [line.strip() for line in output.read_text(errors="replace").splitlines()]
    marked = [line.partition(ERROR_MARK)[2] for line in lines if ERROR_MARK in line]
    words = marked[:1] or [line for line in lines if line and line[0] != "#"][-1:]
    return MeasurementError(": ".join([f"the launch ended with status {status}", *words]))
