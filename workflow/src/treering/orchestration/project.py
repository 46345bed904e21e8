"""A checked config, resolved into the files and launches that the rules work on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treering.config.errors import ConfigError, Key
from treering.config.fabric import FabricSpec
from treering.config.load import read_yaml, validate
from treering.config.patterns import expand_patterns
from treering.config.placement import LOCAL, Placement
from treering.config.settings import Settings
from treering.core.errors import TreeringError
from treering.core.vocabulary import suggest
from treering.measure import snapshots
from treering.measure.expand import find_gpu_shortage
from treering.measure.launches import Launch
from treering.measure.machine import gpu_names
from treering.orchestration.unpacked import UnpackedArchives


@dataclass(frozen=True, kw_only=True, slots=True)
class Source:
    """One named entry of a stage, such as the sweep `node`, as its rules need it."""

    inputs: Sequence[str] = ()
    """The user's files, or the folders of its launches under raw/."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Plain data that rules ask for by key, with `get_param` and `get_outputs`."""
    unused_rules: Collection[str] = ()
    """Rules of the stage that do not run for this source."""
    warnings: Sequence[str] = ()
    """Printed before the run starts."""


class Project:
    """Stages fill it one after another, so each sees the sources of those before it."""

    def __init__(self, config: Settings, *, measures_here: bool) -> None:
        """`measures_here` says that local launches would run on this machine, not on a cluster."""
        self.config = config
        self.results = Path(config.results_dir).expanduser().as_posix()
        self.raw = Path(self.results, "raw")
        self.sources: dict[str, dict[str, Source]] = {}  # By stage, and then by name.
        self.launches: dict[str, Launch] = {}  # By digest, in the order in which they run.
        self.placements: dict[str, Placement] = {}  # By the digest of their launch.
        self.input_files: list[str] = []  # The user's files, for the manifest.
        self._measures_here = measures_here
        self._unpacked = UnpackedArchives(Path(self.results, "unpacked"))

    def entries(self, section: str) -> dict[str, Any]:
        """The entries of one section of the config, by name."""
        entries: dict[str, Any] = getattr(self.config, section)
        return entries

    def warnings(self) -> Iterator[str]:
        for problems in self._unpacked.problems_by_archive.values():
            yield from problems
        for sources in self.sources.values():
            for source in sources.values():
                yield from source.warnings

    def require_entry(self, section: str, name: str, key: Key) -> None:
        """Raise ConfigError about `key` unless the entry that it names exists."""
        known = self.entries(section)
        if name not in known:
            raise ConfigError((key, f"`{section}` has no entry {name!r}; {suggest(name, known)}"))

    def import_files(self, patterns: Sequence[str], key: Key) -> list[str]:
        """Find the user's files that `key` names, and note them for the manifest."""
        files = self.open_archives(expand_patterns(patterns, key))
        self.input_files += files
        return files

    def open_archives(self, files: Sequence[str]) -> list[str]:
        """These files, with each archive replaced by its members."""
        return [member for file in files for member in self._unpacked.members(file)]

    def read_fabric(self, path: str | None, key: Key) -> FabricSpec:
        """The simulated chip in the user's topology YAML, or the built-in one."""
        if path is None:
            return FabricSpec()
        file = self.import_files([path], key)[0]
        return validate(FabricSpec, read_yaml(file), [file])

    def count_gpus(self, launch: Launch) -> int | None:
        """The GPUs that a launch would find. None if unknown, or if it has already run."""
        runs_here = self._measures_here and launch.launcher == LOCAL
        if not runs_here or snapshots.is_measured(self.raw, launch):
            return None
        names = gpu_names()
        return None if names is None else len(names)

    def add_launch(self, launch: Launch, placement: Placement) -> str:
        """Add a launch, and return its folder. Raises ValueError if it lacks GPUs here."""
        if reason := find_gpu_shortage(launch, self.count_gpus(launch)):
            raise ValueError(reason)
        self.launches.setdefault(launch.digest, launch)
        self.placements.setdefault(launch.digest, placement)
        return snapshots.launch_dir(self.raw, launch).as_posix()


@contextmanager
def errors_about(*key: str | int) -> Iterator[None]:
    """Report a failure in the block as a fault of this config key."""
    try:
        yield
    except (ValueError, TreeringError) as error:
        raise ConfigError((key, str(error))) from None
