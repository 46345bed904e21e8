"""Find a program of nccl-tests or rccl-tests, and write command lines that its build accepts."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from treering.config.placement import LOCAL
from treering.core.errors import MeasurementError
from treering.core.vocabulary import Collective
from treering.measure.capabilities import NCCL_TESTS_DTYPES
from treering.measure.failures import exit_error
from treering.measure.launches import SweepLaunch
from treering.measure.session import Session

# Every other program is named after our spelling of its collective.
_IRREGULAR_PROGRAM_NAMES: dict[str, str] = {
    Collective.ALL_TO_ALL: "alltoall_perf",
    Collective.ALL_TO_ALLV: "alltoallv_perf",
    Collective.SEND_RECV: "sendrecv_perf",
}
# The usage text lists a flag as `[-b,--minbytes <min size in bytes>]`.
_FLAG_IN_USAGE = re.compile(r"\[-(?P<letter>\w),\s*--(?P<name>\w+)")
_AVERAGE_MAX = 3  # With `--average 3`, a row has the time of the slowest rank.


def find_program(launch: SweepLaunch) -> str:
    """The path of the launch's program. Raises MeasurementError if a local launch lacks it."""
    name = _IRREGULAR_PROGRAM_NAMES.get(launch.collective, f"{launch.collective}_perf")
    candidates = [name] if launch.launcher == LOCAL else [f"{name}_mpi", name]
    if launch.nccl_tests_dir:
        folder = Path(launch.nccl_tests_dir).expanduser().absolute()
        candidates = [str(folder / candidate) for candidate in candidates]
    for candidate in candidates:
        if program := shutil.which(candidate):
            return program

    if launch.launcher != LOCAL:
        return candidates[-1]  # It may exist only on the nodes, or in their container.
    if launch.nccl_tests_dir:
        raise MeasurementError(f"there is no executable {name} in {launch.nccl_tests_dir}")
    raise MeasurementError(
        f"there is no executable {name} on PATH; "
        "set `nccl_tests_dir` to its folder, or use `runner: torch`"
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class Build:
    """One compiled program of nccl-tests, and the flags that it knows."""

    program: str
    flag_letters: dict[str, str]
    """The letter of each flag, by its long name. nccl-tests and rccl-tests differ in letters."""

    def commands(self, launch: SweepLaunch) -> list[list[str]]:
        """The commands that run the launch: one, or one per cycle if the build cannot repeat."""
        required_flags = _required_flags(launch)
        for name in required_flags:
            if name not in self.flag_letters:
                raise MeasurementError(
                    f"{self.program} has no flag --{name}; "
                    "check that it is a program of nccl-tests or rccl-tests"
                )
        optional_flags = {"run_cycles": launch.cycles, "average": _AVERAGE_MAX}
        command = [self.program]
        for name, value in {**required_flags, **optional_flags}.items():
            if name in self.flag_letters:
                command += [f"-{self.flag_letters[name]}", str(value)]
        if "run_cycles" in self.flag_letters:
            return [command]
        return [command] * launch.cycles


def inspect_build(session: Session, launch: SweepLaunch) -> Build:
    """Ask the launch's program for its flags.

    Trying a flag would not work: given an unknown one, the program measures nothing but exits
    with status 0.
    """
    program = find_program(launch)
    usage_file = session.scratch_dir / "usage"
    status = session.run([program, "--help"], usage_file, single_rank=True)
    usage = usage_file.read_text(errors="replace")
    flag_letters = {flag["name"]: flag["letter"] for flag in _FLAG_IN_USAGE.finditer(usage)}
    if not flag_letters:
        error = exit_error(status, usage_file)
        raise type(error)(f"`{program} --help` did not list any flags ({error})")
    return Build(program=program, flag_letters=flag_letters)


def _required_flags(launch: SweepLaunch) -> dict[str, int | str]:
    sizes = launch.sizes
    step_factor = sizes[1] // sizes[0] if len(sizes) > 1 else 2
    # Locally one process drives all GPUs. A launcher starts a process for each GPU.
    gpus_per_process = launch.world_size if launch.launcher == LOCAL else 1
    return {
        "minbytes": sizes[0],
        "maxbytes": sizes[-1],
        "stepfactor": step_factor,
        "ngpus": gpus_per_process,
        "iters": launch.iterations,
        "warmup_iters": launch.warmup,
        "check": 1,
        "datatype": NCCL_TESTS_DTYPES[launch.dtype],
    }
