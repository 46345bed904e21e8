"""A checked config, resolved into the files and launches that the rules work on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from treering.chipsim.hops import hop_pairs
from treering.config.fabric import FabricSpec
from treering.config.load import (
    ConfigError,
    Key,
    expand_pattern,
    expand_patterns,
    load_config,
    read_yaml,
    validate,
)
from treering.config.placement import LOCAL, Placement
from treering.config.schema import Config
from treering.config.sweeps import ImportedSweep, MeasuredSweep
from treering.core.errors import StrPath, TreeringError
from treering.core.files import short_digest
from treering.core.home import DEFAULT_CONFIG, WORKFLOW_DIR
from treering.core.phrases import listed
from treering.measure import takes
from treering.measure.launches import DEBUG_FILE, PERF_FILE, Launch, SweepLaunch
from treering.measure.machine import gpu_names
from treering.measure.plan import lacks_gpus, plan_capture, plan_hops, plan_sweep

_BATCH_BYTES = 8 << 20  # Traces smaller than this share a job.
_BATCH_FILES = 64


def open_project(
    given: Mapping[str, Any], files: Sequence[StrPath], *, measures_here: bool
) -> "Project":
    """Without a config of the user's, that of the working directory applies, or else the demo."""
    default = DEFAULT_CONFIG if DEFAULT_CONFIG.is_file() else WORKFLOW_DIR / DEFAULT_CONFIG
    config = load_config(given, files, default)
    try:
        return Project(config, measures_here=measures_here)
    except ConfigError as error:
        raise error.locate(files or [default]) from None


@contextmanager
def _blamed_on(*key: str | int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TreeringError) as error:
        raise ConfigError((key, str(error))) from None


class Project:
    """`measures_here` says that local launches would run on this very machine."""

    def __init__(self, config: Config, *, measures_here: bool) -> None:
        self.config = config
        self.results = Path(config.results_dir).expanduser().as_posix()
        self.raw = Path(self.results, "raw")
        self._measures_here = measures_here
        self.launches: dict[str, Launch] = {}  # By digest, in the order in which they run.
        self.placements: dict[str, Placement] = {}
        self.input_files: list[str] = []
        # Files and raw folders, by stage and name.
        self.needs: dict[tuple[str, str], list[str]] = {}
        self.sweep_logs: dict[str, list[dict[str, Any]]] = {}
        self.skipped: dict[str, list[str]] = {}
        self.topology_logs: dict[str, list[str]] = {}
        self.trace_batches: dict[str, dict[str, list[str]]] = {}
        self.fabrics: dict[str, dict[str, Any]] = {}
        for name, sweep in config.sweeps.items():
            if isinstance(sweep, ImportedSweep):
                self._add_imported(name, sweep)
            else:
                self._add_measured(name, sweep)
        for name, source in config.topologies.items():
            self.topology_logs[name] = self.needs["topology", name] = self._import(
                source.logs, ("topologies", name, "logs")
            )
        self._add_traces()
        self._add_workloads()
        self._add_hops()

    def _import(self, patterns: Sequence[str], key: Key) -> list[str]:
        files = expand_patterns(patterns, key)
        self.input_files += files
        return files

    def _gpus(self, launch: Launch) -> int | None:
        if (
            not self._measures_here
            or launch.launcher != LOCAL
            or takes.is_measured(self.raw, launch)
        ):
            return None
        names = gpu_names()
        return None if names is None else len(names)

    def _add_launch(self, launch: Launch, placement: Placement) -> str:
        self.launches.setdefault(launch.digest, launch)
        self.placements.setdefault(launch.digest, placement)
        return takes.launch_dir(self.raw, launch).as_posix()

    def _read_fabric(self, path: str | None, key: Key) -> FabricSpec:
        if path is None:
            return FabricSpec()
        file = self._import([path], key)[0]
        return validate(FabricSpec, read_yaml(file), [file])

    def _add_imported(self, name: str, sweep: ImportedSweep) -> None:
        logs: dict[Path, dict[str, Any]] = {}
        for index, entry in enumerate(sweep.logs):
            key = ("sweeps", name, "logs", index)
            stated = entry.model_dump(exclude_none=True, exclude={"path"})
            for file in expand_pattern(entry.path, key):
                # A broad pattern and a narrow one may both match a file. It is read once.
                known = logs.setdefault(Path(file).resolve(), {"path": file})
                if clash := [
                    label for label in stated if known.get(label, stated[label]) != stated[label]
                ]:
                    raise ConfigError(
                        (key, f"an earlier entry states another {clash[0]} for {file}")
                    )
                known.update(stated)
        self.sweep_logs[name] = list(logs.values())
        self.needs["sweeps", name] = [log["path"] for log in logs.values()]
        self.input_files += self.needs["sweeps", name]

    def _add_measured(self, name: str, sweep: MeasuredSweep) -> None:
        is_simulated = sweep.runner == "fabric"
        fabric = (
            self._read_fabric(sweep.fabric, ("sweeps", name, "fabric")).model_dump()
            if is_simulated
            else None
        )
        plan = plan_sweep(sweep, self._gpus, fabric)
        if not plan.launches:
            raise ConfigError(
                (("sweeps", name), f"nothing can be measured: {listed(plan.skipped, 3)}")
            )
        folders = [self._add_launch(launch, sweep) for launch in plan.launches]
        pairs = list(zip(plan.launches, folders, strict=True))
        self.skipped[name], self.needs["sweeps", name] = plan.skipped, folders
        self.sweep_logs[name] = [_labels(launch, folder) for launch, folder in pairs]
        if not is_simulated:
            self.needs["topology", name] = [
                folder for launch, folder in pairs if launch.replicate == 1
            ]
            self.topology_logs[name] = [
                f"{folder}/{DEBUG_FILE}" for folder in self.needs["topology", name]
            ]

    def _add_placed(self, launch: Launch, placement: Placement) -> str:
        if reason := lacks_gpus(launch, self._gpus(launch)):
            raise ValueError(reason)
        return self._add_launch(launch, placement)

    def _add_traces(self) -> None:
        for name, source in self.config.traces.items():
            if source.capture:
                with _blamed_on("traces", name, "capture", "world_size"):
                    launch = plan_capture(source.capture)
                    folder = self._add_placed(launch, source.capture)
                sizes = {f"{folder}/{file}": _BATCH_BYTES // 8 for file in launch.files}
                self.needs["traces", name] = [folder]
            else:
                sizes = {
                    f: Path(f).stat().st_size
                    for f in self._import(source.files or [], ("traces", name, "files"))
                }
            self.trace_batches[name] = {short_digest(batch): batch for batch in _batches(sizes)}

    def _add_workloads(self) -> None:
        for name, workload in self.config.workloads.items():
            module = (workload.function or "").rpartition(":")[0]
            file = module if module.endswith(".py") else f"{module.replace('.', '/')}.py"
            if workload.graphs:
                self.needs["workloads", name] = self._import(
                    workload.graphs, ("workloads", name, "graphs")
                )
            elif module.endswith(".py") or (module and Path(file).is_file()):
                self.needs["workloads", name] = self._import(
                    [file], ("workloads", name, "function")
                )
            elif module and not Path(top := module.split(".")[0]).is_dir() and not find_spec(top):
                raise ConfigError(
                    (("workloads", name, "function"), f"there is no module {module!r}")
                )

    def _add_hops(self) -> None:
        for name, hops in self.config.hops.items():
            spec = self._read_fabric(hops.fabric, ("hops", name, "fabric"))
            with _blamed_on("hops", name):
                if hops.runner == "fabric":
                    hop_pairs(hops, spec)
                    self.fabrics[name] = spec.model_dump()
                else:
                    self.needs["hops", name] = [self._add_placed(plan_hops(hops), hops)]

    @property
    def sources(self) -> dict[str, list[str]]:
        """The names of each stage, by its folder."""
        config = self.config
        return {
            "sweeps": list(config.sweeps),
            "topology": list(self.topology_logs),
            "traces": list(config.traces),
            "estimators": list(config.estimators),
            "workloads": list(config.workloads),
            "hops": list(config.hops),
        }

    def settings_of(self, digest: str) -> str:
        return json.dumps(self.launches[digest].settings(), sort_keys=True)

    def origin_of(self, stage: str, name: str) -> str:
        is_measured = name in self.skipped if stage == "topology" else (stage, name) in self.needs
        return "measured" if is_measured else "imported"

    def ranks_per_node(self, trace: str) -> int | None:
        source = self.config.traces[trace]
        return (
            (source.capture.ranks_per_node or source.capture.world_size)
            if source.capture
            else source.ranks_per_node
        )


def _labels(launch: SweepLaunch, folder: str) -> dict[str, Any]:
    stated = {key: getattr(launch, key) for key in ("algorithm", "protocol", "channels", "variant")}
    return {"path": f"{folder}/{PERF_FILE}", "origin": "measured", **stated}


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    for file, size in sizes.items():
        if batch and (
            sum(map(sizes.__getitem__, batch)) + size > _BATCH_BYTES or len(batch) == _BATCH_FILES
        ):
            yield batch
            batch = []
        batch.append(file)
    yield batch
