"""The SPMD check between running ranks. It uses the store, so it works under fake tensors."""

import json
import logging
import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import msgspec
import torch.distributed as dist
from torch import fx

from treering.bridge import private
from treering.bridge.dump import to_graph
from treering.core.errors import TreeringError
from treering.core.phrases import numbered
from treering.graphs.agreement import check_groups
from treering.graphs.compare import SpmdReport, compare_ranks
from treering.graphs.fingerprint import Fingerprinter, RankGraph
from treering.graphs.format import LazyGraph, encode_graph

logger = logging.getLogger(__name__)


class SpmdError(TreeringError, RuntimeError):
    """Ranks differ in their graphs or their estimators, or some did not arrive."""


class Meeting:
    """One exchange between all ranks. The n-th meeting on a topic is with the others' n-th."""

    def __init__(self, topic: str, timeout_s: float) -> None:
        self.store, self.rank = private.default_store(), dist.get_rank()
        self.timeout_s = timeout_s
        self.prefix = f"treering/{topic}/{self.store.add(f'treering/{topic}/count/{self.rank}', 1)}"

    def post(self, subject: str, data: bytes) -> None:
        self.store.set(f"{self.prefix}/{subject}/{self.rank}", data)  # type: ignore[arg-type]

    def collect(self, subject: str, ranks: Sequence[int]) -> list[bytes]:
        """Raises SpmdError naming the ranks that do not post in time."""
        keys = [f"{self.prefix}/{subject}/{rank}" for rank in ranks]
        try:
            self.store.wait(keys, timedelta(seconds=self.timeout_s))
        except RuntimeError:
            if absent := [
                r for r, key in zip(ranks, keys, strict=True) if not self.store.check([key])
            ]:
                text = f"{numbered('rank', absent)} did not arrive within {self.timeout_s:g} s"
                raise SpmdError(text) from None
        return self.store.multi_get(keys)


def has_peers() -> bool:
    return (
        dist.is_available()
        and dist.is_initialized()
        and dist.get_world_size() > 1
        and dist.get_backend() != "fake"
    )


def check_spmd(
    graph_module: fx.GraphModule,
    *,
    on_mismatch: Literal["warn", "raise", "error"] = "warn",
    timeout_s: float = 60,
    rank_sets: Sequence[Sequence[int]] = (),
) -> bool:
    """Check that all ranks hold the same graph. Every rank must call it, and in the same order.

    On a mismatch, or if a rank does not arrive within `timeout_s`, the report is logged. Then the
    result is False, or with `on_mismatch="raise"` (or "error") SpmdError is raised.
    """
    if on_mismatch not in ("warn", "raise", "error"):
        raise ValueError(f'on_mismatch must be "warn" or "raise", not {on_mismatch!r}')
    if not has_peers():
        return True
    try:
        report = _compare(graph_module, Meeting("spmd", timeout_s), rank_sets)
        if report is None or report.ok:
            return True
        text = str(report)
    except SpmdError as error:
        text = f"SPMD check failed: {error}. It may have died, or compiled fewer graphs."
    logger.warning("%s", text)
    private.log_artifact("treering_spmd_mismatch", lambda: text)
    if on_mismatch != "warn":
        raise SpmdError(text)
    return False


def _compare(
    module: fx.GraphModule, meeting: Meeting, rank_sets: Sequence[Sequence[int]]
) -> SpmdReport | None:
    fingerprinter, everyone = Fingerprinter(), range(dist.get_world_size())

    def fingerprint(rank: int, data: bytes) -> RankGraph:
        return fingerprinter.add(rank, msgspec.json.decode(data, type=LazyGraph), f"rank {rank}")

    own_text = encode_graph(to_graph(module))
    own = fingerprint(meeting.rank, own_text)
    meeting.post("digest", json.dumps([own.digest, own.groups]).encode())
    digests, groups = zip(*map(json.loads, meeting.collect("digest", everyone)), strict=True)
    if len(set(digests)) == 1 and not check_groups(dict(enumerate(groups))):
        return None
    # One rank speaks for each distinct graph, so that a large job does not flood its store.
    speakers = {digest: digests.index(digest) for digest in digests}
    if speakers[own.digest] == meeting.rank:
        meeting.post("graph", zlib.compress(own_text))
    texts = meeting.collect("graph", list(speakers.values()))
    spoken = {
        d: fingerprint(r, zlib.decompress(t))
        for (d, r), t in zip(speakers.items(), texts, strict=True)
    }
    graphs = []
    for rank, digest in enumerate(digests):
        # The speaker's nodes name the speaker's groups. This rank's stand in the same order.
        renamed = dict(zip(spoken[digest].groups, groups[rank].values(), strict=True))
        graphs.append(RankGraph(rank, spoken[digest].facts, renamed, digest))
    report = SpmdReport(ranks=list(everyone))
    compare_ranks(graphs, rank_sets, report)
    if report.ok and len(speakers) == 1 and (quarrel := check_groups(dict(enumerate(groups)))):
        report.blame(quarrel.ranks)
        report.lines.append(f"The groups do not fit together: {quarrel.text}.")
    return report
