"""Command lines for nccl-tests and rccl-tests, with only the flags that a build knows."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from treering.config.placement import LOCAL
from treering.core.errors import MeasurementError
from treering.core.vocabulary import normalise
from treering.measure.launches import SweepLaunch
from treering.measure.plan import NCCL_TESTS_DTYPES
from treering.measure.session import Session, explain_exit

_FLAG = re.compile(r"\[-(\w),\s*--(\w+)")
_SLOWEST_RANK = 3


def program_name(collective: str) -> str:
    joined = collective in ("all_to_all", "all_to_allv", "send_recv")
    return f"{normalise(collective) if joined else collective}_perf"


def find_program(launch: SweepLaunch) -> str:
    """Raises MeasurementError if a local launch would not find it."""
    name, folder = program_name(launch.collective), launch.nccl_tests_dir
    names = [name] if launch.launcher == LOCAL else [f"{name}_mpi", name]
    paths = [str(Path(folder).expanduser().absolute() / each) if folder else each for each in names]
    if found := next(filter(None, map(shutil.which, paths)), None):
        return found
    if launch.launcher != LOCAL:
        return paths[-1]  # It may exist only on the nodes, or in their container.
    place = f"in {folder}" if folder else "on PATH; set nccl_tests_dir, or use `runner: torch`"
    raise MeasurementError(f"there is no executable {name} {place}")


@dataclass(frozen=True, slots=True)
class Build:
    program: str
    # By long name, since the letters differ between nccl-tests and rccl-tests.
    letters: dict[str, str]

    @staticmethod
    def probe(session: Session, launch: SweepLaunch) -> "Build":
        """Ask first: given an unknown flag, the program prints its usage and exits with 0."""
        program, usage = find_program(launch), session.scratch / "usage"
        status = session.run([program, "--help"], usage, ranks=1)
        letters = {
            name: letter for letter, name in _FLAG.findall(usage.read_text(errors="replace"))
        }
        if not letters:
            raise MeasurementError(
                f"{program} --help lists no flags ({explain_exit(status, usage)})"
            )
        return Build(program, letters)

    def commands(self, launch: SweepLaunch) -> list[list[str]]:
        """One command, or one for each cycle where the build cannot repeat by itself."""
        sizes = launch.sizes
        required = {
            "minbytes": sizes[0],
            "maxbytes": sizes[-1],
            "stepfactor": sizes[1] // sizes[0] if len(sizes) > 1 else 2,
            "ngpus": launch.world_size if launch.launcher == LOCAL else 1,
            "iters": launch.iterations,
            "warmup_iters": launch.warmup,
            "check": 1,
            "datatype": NCCL_TESTS_DTYPES[launch.dtype],
        }
        if missing := [name for name in required if name not in self.letters]:
            raise MeasurementError(
                f"{self.program} does not know --{missing[0]}; is it nccl-tests?"
            )
        flags = {**required, "run_cycles": launch.cycles, "average": _SLOWEST_RANK}
        words = [self.program]
        for name, value in flags.items():
            words += [f"-{self.letters[name]}", str(value)] if name in self.letters else []
        return [words] * (1 if "run_cycles" in self.letters else launch.cycles)
