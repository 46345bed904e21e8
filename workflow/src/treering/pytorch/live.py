"""The SPMD check between running ranks. It uses the store, so it works under fake tensors."""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Literal

import msgspec
import torch.distributed as dist

from treering.core.errors import TreeringError
from treering.core.phrases import numbered
from treering.graphs.agreement import Groups, check_groups
from treering.graphs.compare import SpmdReport, compare_ranks
from treering.graphs.fingerprint import Fingerprinter, RankGraph
from treering.graphs.format import LazyGraph, encode_graph
from treering.pytorch import private
from treering.pytorch.dump import AnyGraph, to_graph

logger = logging.getLogger(__name__)


class SpmdError(TreeringError, RuntimeError):
    """Ranks differ in their graphs or their estimators, or some did not arrive."""


class Meeting:
    """One exchange between ranks. The n-th meeting on a topic is with the others' n-th."""

    def __init__(self, topic: str, ranks: Sequence[int], timeout_s: float) -> None:
        self.store, self.rank = private.default_store(), dist.get_rank()
        self.ranks = ranks
        self.timeout_s = timeout_s
        topic = f"treering/{topic}/{len(ranks)}"
        self.prefix = f"{topic}/{self.store.add(f'{topic}/count/{self.rank}', 1)}"

    def post(self, subject: str, data: bytes) -> None:
        self.store.set(f"{self.prefix}/{subject}/{self.rank}", data)  # type: ignore[arg-type]

    def collect(self, subject: str, ranks: Sequence[int]) -> dict[int, bytes]:
        """Raises SpmdError naming the ranks that do not post in time."""
        keys = {rank: f"{self.prefix}/{subject}/{rank}" for rank in ranks}
        try:
            self.store.wait(list(keys.values()), timedelta(seconds=self.timeout_s))
        except RuntimeError:
            if absent := [rank for rank, key in keys.items() if not self.store.check([key])]:
                text = f"{numbered('rank', absent)} did not arrive within {self.timeout_s:g} s"
                raise SpmdError(text) from None
        return dict(zip(keys, self.store.multi_get(list(keys.values())), strict=True))

    def adjourn(self) -> None:
        """Before raising: rank 0 may hold the store, which the others still have to read."""
        with suppress(RuntimeError):
            self.post("done", b"")
            if self.rank == 0:
                self.collect("done", self.ranks)


@contextmanager
def meet(topic: str, ranks: Sequence[int], timeout_s: float) -> Iterator[Meeting]:
    try:
        yield Meeting(topic, ranks, timeout_s)
    except dist.DistError as error:
        cause = str(error).partition("\n")[0]
        raise SpmdError(f"the store, which rank 0 usually holds, is gone ({cause})") from None


def own_set(rank_sets: Sequence[Sequence[int]]) -> list[int]:
    """The ranks whose graphs should equal this rank's. Those in no set form one more."""
    set_of = {rank: number for number, ranks in enumerate(rank_sets) for rank in ranks}
    own = set_of.get(dist.get_rank())
    return [rank for rank in range(dist.get_world_size()) if set_of.get(rank) == own]


def has_peers() -> bool:
    return (
        dist.is_available()
        and dist.is_initialized()
        and dist.get_world_size() > 1
        and dist.get_backend() != "fake"
    )


def check_spmd(
    graph_module: AnyGraph,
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
    everyone = range(dist.get_world_size())
    return check_among(everyone, graph_module, on_mismatch != "warn", timeout_s, rank_sets)


def check_among(
    ranks: Sequence[int],
    module: AnyGraph,
    raises: bool,
    timeout_s: float,
    rank_sets: Sequence[Sequence[int]] = (),
) -> bool:
    try:
        with meet("spmd", ranks, timeout_s) as meeting:
            report = _compare(module, meeting, rank_sets)
            if report is None or report.ok:
                return True
            meeting.adjourn()
        text = str(report)
    except SpmdError as error:
        text = f"SPMD check failed: {error}. It may have died, or compiled fewer graphs."
    logger.warning("%s", text)
    private.log_artifact("treering_spmd_mismatch", lambda: text)
    if raises:
        raise SpmdError(text)
    return False


def _compare(
    module: AnyGraph, meeting: Meeting, rank_sets: Sequence[Sequence[int]]
) -> SpmdReport | None:
    fingerprinter = Fingerprinter()

    def fingerprint(rank: int, data: bytes) -> RankGraph:
        return fingerprinter.add(rank, msgspec.json.decode(data, type=LazyGraph), f"rank {rank}")

    own_text = encode_graph(to_graph(module))
    own = fingerprint(meeting.rank, own_text)
    meeting.post("digest", json.dumps([own.digest, own.groups]).encode())
    holders: dict[str, dict[int, Groups]] = defaultdict(dict)
    for rank, data in meeting.collect("digest", meeting.ranks).items():
        digest, groups = json.loads(data)
        holders[digest][rank] = groups
    quarrel = next(filter(None, map(check_groups, holders.values())), None)
    if len(holders) == 1 and not quarrel:
        return None
    # One rank speaks for each distinct graph, so that a large job does not flood its store.
    speakers = [min(ranks) for ranks in holders.values()]
    if meeting.rank in speakers:
        meeting.post("graph", zlib.compress(own_text))
    graphs = []
    for speaker, text in meeting.collect("graph", speakers).items():
        spoken = fingerprint(speaker, zlib.decompress(text))
        for rank, groups in holders[spoken.digest].items():
            # The speaker's nodes name the speaker's groups. This rank's stand in the same order.
            renamed = dict(zip(spoken.groups, groups.values(), strict=True))
            graphs.append(RankGraph(rank, spoken.facts, renamed, spoken.digest))
    report = SpmdReport(ranks=list(meeting.ranks))
    compare_ranks(sorted(graphs, key=lambda graph: graph.rank), rank_sets, report)
    if report.ok and quarrel:  # It lies in the names, which the renaming hid.
        report.blame(quarrel.ranks)
        report.lines.append(f"The groups do not fit together: {quarrel.text}.")
    return report
