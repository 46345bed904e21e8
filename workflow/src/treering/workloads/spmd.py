"""spmd.json, which stores whether all ranks of a workload run the same graph (SPMD)."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from treering.core.errors import StrPath
from treering.core.files import read_json, write_json
from treering.graphs.compare import SPMD_VERSION, SpmdReport


class SpmdVerdict(NamedTuple):
    """The part of an SPMD report that the later jobs need."""

    ok: bool
    headline: str
    odd_ranks: Sequence[int]


def write_spmd_verdict(report: SpmdReport, path: StrPath) -> None:
    document = {"ok": report.ok, "headline": report.headline, **asdict(report)}
    write_json(document, path, version=SPMD_VERSION)


def read_spmd_verdict(path: StrPath) -> SpmdVerdict:
    document = read_json(path, version=SPMD_VERSION)
    return SpmdVerdict(document["ok"], document["headline"], document["odd_ranks"])
