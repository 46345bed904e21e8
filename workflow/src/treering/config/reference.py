"""Write config/README.md and config/schema.json from the schema. `make format` runs this."""

import json
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from treering.config.fabric import FabricSpec
from treering.config.hops import Flow, Hops, Pair
from treering.config.placement import Placement
from treering.config.schema import Capture, Config, EstimatorSources, TopologySource, TraceSource
from treering.config.sweeps import ImportedSweep, LogEntry, MeasuredSweep, Sizes
from treering.config.transformer import Transformer
from treering.config.workloads import CoverageRules, Minimums, Workload
from treering.core.files import write_text
from treering.core.home import WORKFLOW_DIR

_INTRODUCTION = """\
# Config

<!-- Written by `make format` from workflow/src/treering/config/. Edit the keys there. -->

The workflow reads `--configfile FILE`, or else `config/config.yaml` in the working directory, or
else the demo in this folder. `examples/` holds three configs to start from.

- Each section maps a name of your choice to one entry, and every section is optional. A config
  that names any section replaces all the default entries.
- Paths start at the working directory. They may be files, folders or globs (`**` descends).
- Sizes may be typed `4`, `4K`, `1MiB` or `1G`. All are powers of 1024.
- Letter case and punctuation do not matter in values such as `ring` or `AllReduce`, and a single
  value stands for a list of one.
- The config is checked before any job starts. An error names the file, the line and the key.
"""
_PLACED = "It also takes the [placement keys](#placement-keys)."
_TABLES: list[tuple[str, type[BaseModel], str]] = [
    ("Top level", Config, ""),
    (
        "`sweeps.NAME`, measured",
        MeasuredSweep,
        f"Every combination of the lists is measured. {_PLACED}",
    ),
    ("`sweeps.NAME.sizes`", Sizes, ""),
    ("`sweeps.NAME`, imported", ImportedSweep, ""),
    ("`sweeps.NAME.logs[]`", LogEntry, "An entry may state what its logs do not."),
    ("`topologies.NAME`", TopologySource, ""),
    ("`traces.NAME`", TraceSource, ""),
    ("`traces.NAME.capture`", Capture, _PLACED),
    ("`estimators.NAME`", EstimatorSources, ""),
    ("`workloads.NAME`", Workload, ""),
    ("`workloads.NAME.coverage`", CoverageRules, "These add to the defaults in docs/workloads.md."),
    ("`workloads.NAME.coverage.minimums`", Minimums, "Fractions from 0 to 1."),
    ("`model`, of a capture or a workload", Transformer, ""),
    (
        "`hops.NAME`",
        Hops,
        "With `runner: torch`, it also takes the [placement keys](#placement-keys).",
    ),
    ("`hops.NAME.pairs.NAME`", Pair, ""),
    ("`hops.NAME.background[]`", Flow, ""),
    ("Placement keys", Placement, "Where the ranks of a measurement run. See docs/clusters.md."),
    (
        "A fabric's topology YAML",
        FabricSpec,
        "The file that `fabric` names. It need only hold what differs.",
    ),
]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel):
        return "its keys' defaults"
    text = json.dumps(field.default).replace('"', "").replace("[null]", "[default]")
    return "unset" if field.default is None else f"`{text}`"


def _lines() -> Iterator[str]:
    yield _INTRODUCTION
    for title, model, remark in _TABLES:
        yield f"## {title}\n"
        yield from [f"{remark}\n"] if remark else []
        yield "| Key | Default | Meaning |\n| --- | --- | --- |"
        inherited = (
            Placement.model_fields
            if issubclass(model, Placement) and model is not Placement
            else {}
        )
        for key, field in model.model_fields.items():
            if key not in inherited:
                yield f"| `{key}` | {_default(field)} | {field.description} |"
        yield ""


def reference_files() -> dict[str, str]:
    schema = json.dumps(Config.model_json_schema(), indent=2)
    return {"README.md": "\n".join(_lines()), "schema.json": f"{schema}\n"}


if __name__ == "__main__":
    for name, text in reference_files().items():
        write_text(text, WORKFLOW_DIR / "config" / name)
