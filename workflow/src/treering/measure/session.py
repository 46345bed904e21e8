"""Run the commands of one launch through its launcher, and record them for its receipt."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treering.config.hosts import expand_hosts
from treering.config.placement import LOCAL, launcher_words
from treering.config.sweeps import MANAGED_VARIABLES
from treering.core.errors import MeasurementError
from treering.core.phrases import listed
from treering.measure.failures import deadline_error
from treering.measure.launches import Launch
from treering.measure.machine import nccl_variables
from treering.measure.processes import run_with_deadline

Variables = Mapping[str, str | None]  # Environment variables. A value of None unsets one.

# Files that the ranks write into the scratch folder.
RENDEZVOUS_FILE = "rendezvous"  # Lets the ranks find each other.
FACTS_FILE = "facts.json"  # The backend, device and hosts, for the receipt.
DEBUG_PART_PREFIX = "debug."  # Starts the name of each rank's part of the debug log.


class Session:
    """The folders of a launch that is running, and the commands that it has run so far."""

    def __init__(self, launch: Launch, snapshot_dir: Path, timeout_s: float) -> None:
        self.launch = launch
        self.timeout_s = timeout_s
        self.commands: list[dict[str, Any]] = []
        self.snapshot_dir = snapshot_dir  # For the files that are kept.
        # For all other files. It is inside the results folder, which all nodes share.
        self.scratch_dir = snapshot_dir.resolve() / "scratch"
        self.scratch_dir.mkdir()

    def worker_command(self, module: str, launch: Launch) -> list[str]:
        """Save the settings for a module of treering.measure.workers, and return its command."""
        settings_file = self.scratch_dir / f"{launch.digest}.json"
        settings_file.write_text(json.dumps(launch.settings()))
        return [sys.executable, "-m", f"treering.measure.workers.{module}", str(settings_file)]

    def run(
        self,
        command: Sequence[str],
        output_file: Path,
        variables: Variables | None = None,
        *,
        single_rank: bool = False,
    ) -> int:
        """Run a command on the launch's ranks, and return its exit status.

        What it prints is appended to `output_file`. Raises MeasurementError at the deadline.
        """
        variables = variables or {}
        environment = _environment_with(variables)
        recorded_variables = nccl_variables(environment) | {
            name: value for name, value in variables.items() if value is not None
        }
        full_command = [*self._launcher_prefix(recorded_variables, single_rank), *command]
        command_line = shlex.join(full_command)
        self.commands.append({"command": command_line, "variables": recorded_variables})
        print(f"$ {command_line}", flush=True)

        status = self._run_and_echo(full_command, environment, output_file)
        # The ranks of the next command must not find the address of these.
        (self.scratch_dir / RENDEZVOUS_FILE).unlink(missing_ok=True)
        if status is None:
            raise deadline_error(self.timeout_s, output_file)
        return status

    def _launcher_prefix(self, variables: Mapping[str, str], single_rank: bool) -> list[str]:
        """The words in front of a command that start it on the ranks, with these variables."""
        if self.launch.launcher == LOCAL:
            return []
        world_size = 1 if single_rank else self.launch.world_size
        nodes = 1 if single_rank else self.launch.nodes
        hosts = self.launch.hosts[:nodes] if self.launch.hosts else None
        launcher = launcher_words(
            self.launch.launcher, world_size=world_size, nodes=nodes, hosts=hosts
        )
        if self.launch.hosts and Path(launcher[0]).name == "srun":
            _check_allocation(self.launch.hosts)
        # mpirun does not pass variables on, and the flag for that differs between launchers.
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return [*launcher, "env", *assignments]

    def _run_and_echo(
        self, command: Sequence[str], environment: Mapping[str, str], output_file: Path
    ) -> int | None:
        """Run a command, then copy its output into the job's log, which is kept after a failure."""
        with output_file.open("ab+") as output:
            start = output.tell()
            status = run_with_deadline(
                command, env=environment, output=output, timeout_s=self.timeout_s
            )
            output.seek(start)
            shutil.copyfileobj(output, sys.stdout.buffer)
        sys.stdout.flush()
        return status


def _check_allocation(hosts: Sequence[str]) -> None:
    """Raise MeasurementError if this runs in a Slurm job that lacks one of the hosts.

    srun would fail, and that would look like a fault of the host.
    """
    allocation = os.environ.get("SLURM_JOB_NODELIST")
    if allocation and (missing := set(hosts) - set(expand_hosts(allocation))):
        raise MeasurementError(
            f"this Slurm job has the nodes {allocation}, but not {listed(sorted(missing))}; "
            "allocate all of `hosts`, or use `--profile slurm`"
        )


def _environment_with(variables: Variables) -> dict[str, str]:
    """This process's environment, with the launch's variables set or unset."""
    # NCCL_ALGO and its like, if left over in the user's shell, would mislabel the measurement.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in MANAGED_VARIABLES and not name.startswith("NCCL_DEBUG")
    }
    for name, value in variables.items():
        if value is None:
            environment.pop(name, None)
        else:
            environment[name] = value
    return environment
