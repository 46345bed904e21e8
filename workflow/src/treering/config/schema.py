"""The whole config: the one source of its defaults, its JSON Schema and its reference page."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from treering.config.base import (
    ANY_NUMBER_OF,
    Count,
    CountOrZero,
    Name,
    Patterns,
    Section,
    WorldSize,
    key_error,
)
from treering.config.hops import Hops
from treering.config.placement import Placement
from treering.config.sweeps import MeasuredSweep, Sweep
from treering.config.transformer import Transformer
from treering.config.workloads import Workload
from treering.core.vocabulary import suggest

SECTIONS = ("sweeps", "topologies", "traces", "estimators", "workloads", "hops")


class TopologySource(Section):
    logs: Patterns
    """The `NCCL_DEBUG=INFO` output of one job: one merged log, or a file for each process."""


class Capture(Placement):
    world_size: WorldSize = 2
    """Number of ranks."""
    steps: Count = 5
    """Training steps to record."""
    warmup: CountOrZero = 3
    """Steps before recording."""
    model: Transformer = Transformer()
    """The transformer to train."""

    @model_validator(mode="after")
    def _check_world(self) -> Self:
        self.model.check_world(self.world_size, "world_size")
        return self


class TraceSource(Section):
    files: Patterns | None = None
    """Profiler traces of one job to import: plain, gzip or zstd."""
    capture: Capture | None = None
    """Train a small transformer under the profiler. It is the default when `files` is unset."""
    ranks_per_node: Count | None = None
    """For `files`: tells which groups span nodes, where the traces do not name their hosts."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_capture(cls, data: Any) -> Any:
        data = data or {}
        if isinstance(data, dict) and data.get("files") is None and data.get("capture") is None:
            return {**data, "capture": {}}
        return data

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.files and self.capture:
            raise key_error("capture", "give either `files` or `capture`")
        if self.capture and self.ranks_per_node:
            raise key_error("ranks_per_node", "belongs under `capture`")
        return self


class EstimatorSources(Section):
    sweeps: Annotated[list[Name], ANY_NUMBER_OF] = []
    """Sweeps to fit collectives to."""
    traces: Annotated[list[Name], ANY_NUMBER_OF] = []
    """Traces to take ops and collectives from."""
    mix_devices: bool = False
    """Allow sources that name different devices."""

    @model_validator(mode="after")
    def _check_any(self) -> Self:
        if not self.sweeps and not self.traces:
            raise ValueError("an estimator needs `sweeps`, `traces` or both")
        return self


def _check_results_dir(path: str) -> str:
    if not path.strip() or "{" in path or "}" in path:
        raise ValueError("name a folder, without { or }, which Snakemake takes for wildcards")
    return path


class Config(Section):
    results_dir: Annotated[str, AfterValidator(_check_results_dir), BeforeValidator(str)] = (
        "results"
    )
    """Where everything is written."""
    strict: bool = False
    """Fail the run on any problem in an imported file."""
    container: str = "treering.sif"
    """An image of yours with treering installed. Only `--sdm apptainer` uses it."""
    dtree_nodes: Count = 16
    """`dtree_summary.csv` covers 1 to this many nodes, and the figure shows this many."""
    sweeps: dict[Name, Sweep] = {}
    """Collective timings, measured or imported."""
    topologies: dict[Name, TopologySource] = {}
    """NCCL debug logs. Each measured sweep adds one under its own name."""
    traces: dict[Name, TraceSource] = {}
    """Profiler traces, captured or imported."""
    estimators: dict[Name, EstimatorSources] = {}
    """Runtime estimators, each for one kind of machine."""
    workloads: dict[Name, Workload] = {}
    """Training graphs to check, price and schedule."""
    hops: dict[Name, Hops] = {}
    """Latency between neighbours, simulated or measured."""

    @field_validator(*SECTIONS, mode="before")
    @classmethod
    def _allow_empty(cls, section: Any) -> Any:
        return {} if section is None else section

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references: list[tuple[str, str | None, str]] = []
        for name, sources in self.estimators.items():
            references += [(f"estimators/{name}/sweeps", each, "sweeps") for each in sources.sweeps]
            references += [(f"estimators/{name}/traces", each, "traces") for each in sources.traces]
        for name, workload in self.workloads.items():
            references.append((f"workloads/{name}/estimator", workload.estimator, "estimators"))
            references.append((f"workloads/{name}/trace", workload.trace, "traces"))
        for key, target, section in references:
            if target is not None and target not in (known := getattr(self, section)):
                raise key_error(
                    key, f"`{section}` has no entry {target!r}; {suggest(target, known)}"
                )
        for name in self.topologies:
            if isinstance(self.sweeps.get(name), MeasuredSweep):
                text = "the measured sweep of this name adds a topology of its own; rename one"
                raise key_error(f"topologies/{name}", text)
        return self
