"""Pair each collective across ranks, and split its time into transfer and waiting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treering.core.errors import Problem
from treering.core.phrases import counted, duration, numbered
from treering.core.tables import groups_of, rows_of
from treering.core.vocabulary import bus_factor
from treering.traces.schemas import ARRIVALS, CPU_TIME, INSTANCES, WAITS

# Nobody finishes one of these before everybody has started it.
SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
_CLOCK_TOLERANCE_US = 100.0
_END_TOLERANCE_US = 1000.0
_LARGEST_CLOCK_OFFSET_US = 1e6
_MUST_HOLD = 0.8  # Of a block's pairs, or the whole block is refused.
# Calls whose group is unknown are judged together: one mismatch discredits their whole order.
_GROUP = ("backend", "group", "group_name", "channel")

Rows = NDArray[np.int64]  # Positions in the table of calls: ranks down, instances across.


class Matched(NamedTuple):
    instances: pd.DataFrame
    arrivals: pd.DataFrame
    waits: pd.DataFrame
    problems: list[Problem]


@dataclass(frozen=True, slots=True)
class _Pairing:
    rows: Rows
    offsets_us: NDArray[np.float64]  # Subtracted from each rank's clock.
    matched_by: str


def match_ranks(collectives: pd.DataFrame) -> Matched:
    calls = collectives[collectives.launched & collectives["rank"].notna()]
    calls = calls.drop_duplicates(["rank", "start_ns", "event"])
    # Ranks issue their calls in one order, but streams and threads may start them in another.
    calls = calls.sort_values(["issued_ns", "start_ns", "rank"])
    matcher = _Matcher(calls.assign(channel=_channels(calls)).reset_index(drop=True))
    for _, rows in groups_of(matcher.calls, _GROUP):
        matcher.match_group(rows)
    return matcher.result()


def _channels(calls: pd.DataFrame) -> pd.Series:
    """Sends and receives pair up between two ranks, apart from the group's collectives."""
    own, peer = calls["rank"].astype("str"), calls.peer.astype("str")
    pair = (own + ">" + peer).where(calls.direction == "send", peer + ">" + own)
    return pair.fillna("batch").where(calls.collective == "send_recv", "")


class _Matcher:
    def __init__(self, calls: pd.DataFrame) -> None:
        self.calls = calls
        self.records = rows_of(calls)
        self.start = ((calls.start_ns - calls.start_ns.min()) / 1e3).to_numpy(float)
        self.duration = calls.duration_us.to_numpy(float)
        self.end = self.start + self.duration
        self.size = calls.size_bytes.to_numpy(float, na_value=np.nan)
        self.synchronises = calls.collective.isin(SYNCHRONISING).to_numpy()
        # A kernel of unknown kind has nothing but its time to be paired by.
        self.must_coincide = self.synchronises | calls.collective.isna().to_numpy()
        # The ranks of an all-to-all may each move another amount.
        self.varies = (calls.collective == "all_to_all").to_numpy()
        # Only the root of a scatter is sure to know what is sent.
        self.only_root = (calls.collective == "scatter").to_numpy()
        alike = calls.assign(
            size_bytes=calls.size_bytes.mask(self.varies | self.only_root),
            dtype=calls.dtype.mask(self.only_root),
        )
        keys = ["collective", "dtype", "size_bytes", "group_size"]
        self.signature = alike.groupby(keys, dropna=False).ngroup().to_numpy()
        self.instances: list[tuple[dict[str, Any], list[dict[str, Any]]]] = []
        self.problems: list[Problem] = []

    def match_group(self, rows: pd.DataFrame) -> None:
        ranks, first = rows["rank"].nunique(), self.records[rows.index[0]]
        if ranks < 2:
            return
        pairable = rows[rows.group_size.fillna(ranks) >= ranks]
        reasons = ["they ran in several groups that the traces do not name"] * (
            len(pairable) < len(rows)
        )
        if first["channel"] == "batch":
            pairings, reasons = [], ["their sends and receives name no single peer"]
        elif len(pairable) and pairable.sequence.notna().all() and not first["channel"]:
            pairings = list(self._by_sequence(pairable, reasons))
        else:
            pairings = list(self._by_order(pairable, reasons))
        for pairing in pairings:
            self._add_instances(pairing)
        name = f"group {first['group']}" if first["group"] else "an unknown group"
        if left := len(rows) - sum(pairing.rows.size for pairing in pairings):
            cause = reasons[0] if reasons else "only some ranks' traces have them"
            who = numbered("rank", rows["rank"].unique())
            text = f"{left:,} of {counted(len(rows), 'collective call')} of {who} in {name}"
            self.problems.append(Problem(first["trace"], None, f"{text} are not paired: {cause}"))
        if skew := max((float(np.ptp(pairing.offsets_us)) for pairing in pairings), default=0):
            text = (
                f"the clocks of {name} seem {duration(skew)} apart, so pairing rests on order alone"
            )
            self.problems.append(Problem(first["trace"], None, text))

    def _by_sequence(self, rows: pd.DataFrame, reasons: list[str]) -> Iterator[_Pairing]:
        # A call can launch several kernels, and a rank can have several files.
        rows = rows.assign(repeat=rows.groupby(["rank", "sequence"]).cumcount(), row=rows.index)
        table = rows.pivot(index="rank", columns=["sequence", "repeat"], values="row").fillna(-1)
        cells = table.to_numpy(np.int64)
        for present in np.unique(cells >= 0, axis=1).T:
            block = cells[present][:, ((cells >= 0) == present[:, None]).all(axis=0)]
            if len(block) < 2:
                continue
            agree = self._agree(block)
            if not agree.all():
                reasons.append("calls with one sequence number differ in kind, dtype or size")
            offsets = np.zeros(len(block))
            one_job = np.ptp(self.end[block], axis=0) <= 60 * _LARGEST_CLOCK_OFFSET_US
            if not one_job.all():
                reasons.append("calls with one sequence number ended minutes apart")
            yield _Pairing(block[:, agree & one_job], offsets, "sequence")

    def _by_order(self, rows: pd.DataFrame, reasons: list[str]) -> Iterator[_Pairing]:
        for _, step in rows.groupby("step", dropna=False):
            by_rank = [own.index.to_numpy() for _, own in step.groupby("rank")]
            if len(by_rank) > 1:
                outcome = self._pair_block(by_rank)
                if isinstance(outcome, str):
                    reasons.append(outcome)
                else:
                    yield outcome

    def _pair_block(self, by_rank: list[Rows]) -> _Pairing | str:
        """Pair by position, or say why that does not hold."""
        counts = [len(own) for own in by_rank]
        common, equal = min(counts), min(counts) == max(counts)
        # Recording may have begun or ended at another point on each rank.
        alignments = [np.array([own[:common] for own in by_rank])]
        alignments += [] if equal else [np.array([own[-common:] for own in by_rank])]
        alignments = [block for block in alignments if self._agree(block).all()]
        if not alignments:
            return "taken in order, they differ in kind, dtype or size between the ranks"
        alignments.sort(key=lambda block: np.median(np.ptp(self.end[block], axis=0)))
        attempts = [(block, np.zeros(len(block))) for block in alignments]
        if equal and self.must_coincide[alignments[0][0]].sum() >= 3:
            block = alignments[0]
            shared = self.end[block][:, self.must_coincide[block[0]]]
            offsets = np.median(shared - shared[0], axis=1)
            if np.ptp(offsets) <= _LARGEST_CLOCK_OFFSET_US:
                attempts.append((block, offsets))
        for block, offsets in attempts:
            holds, tested = self._coincide(block, offsets), self.must_coincide[block[0]]
            if holds[tested if tested.any() else slice(None)].mean() >= _MUST_HOLD:
                return _Pairing(block[:, holds], offsets, "order")
        return "taken in order, they did not run at the same time on all ranks"

    def _agree(self, block: Rows) -> NDArray[np.bool_]:
        return np.asarray((self.signature[block] == self.signature[block[0]]).all(axis=0))

    def _coincide(self, block: Rows, offsets_us: NDArray[np.float64]) -> NDArray[np.bool_]:
        start = self.start[block] - offsets_us[:, None]
        end = start + self.duration[block]
        gap = start.max(axis=0) - end.min(axis=0)
        together = gap <= _CLOCK_TOLERANCE_US
        # A CPU thread can lose its core just before the end; a kernel cannot.
        if self.records[block[0, 0]]["time_kind"] != CPU_TIME:
            limit = np.maximum(_END_TOLERANCE_US, self.duration[block].min(axis=0))
            together &= self.varies[block[0]] | (np.ptp(end, axis=0) <= limit)
        return np.asarray(
            np.where(self.must_coincide[block[0]], together, gap <= _LARGEST_CLOCK_OFFSET_US)
        )

    def _add_instances(self, pairing: _Pairing) -> None:
        for rows in pairing.rows.T:
            first, durations, sizes = self.records[rows[0]], self.duration[rows], self.size[rows]
            if self.only_root[rows[0]] and not np.isnan(sizes).all():
                root = int(np.nanargmax(sizes))
                first, sizes = self.records[rows[root]], sizes[root : root + 1]
            start = self.start[rows] - pairing.offsets_us
            end, even = start + durations, not np.ptp(sizes) > 0
            if self.synchronises[rows[0]] and even:
                # The last to arrive waits for nobody. This needs no common clock.
                last, transfer_us = int(durations.argmin()), float(durations.min())
                waits = durations - transfer_us
            else:
                last = int(start.argmax())
                transfer_us = float(
                    np.clip(end.max() - start[last], durations.min(), durations.max())
                )
                waits = np.minimum(durations, start[last] - start)
            size = None if np.isnan(sizes).any() else int(sizes.max())
            members = 2 if first["channel"] else first["group_size"]
            factor = bus_factor(first["collective"], members) if members else None
            instance = {
                **first,
                "size_bytes": size,
                "ranks": len(rows),
                "complete": len(rows) == members,
                "even": even,
                "transfer_us": transfer_us,
                "median_duration_us": float(np.median(durations)),
                "max_wait_us": float(waits.max()),
                "total_wait_us": float(waits.sum()),
                "last_rank": self.records[rows[last]]["rank"],
                "end_spread_us": float(np.ptp(end)),
                "busbw_GBs": factor * size / transfer_us / 1e3
                if factor and size and transfer_us
                else None,
                "matched_by": pairing.matched_by,
            }
            pairs = zip(rows, waits, strict=True)
            arrivals = [{**self.records[row], "wait_us": float(wait)} for row, wait in pairs]
            self.instances.append((instance, arrivals))

    def result(self) -> Matched:
        self.instances.sort(key=lambda found: found[0]["start_ns"])
        ordered = list(enumerate(self.instances))
        instances = INSTANCES.from_rows({**row, "instance": n} for n, (row, _) in ordered)
        arrivals = ARRIVALS.from_rows({**a, "instance": n} for n, (_, own) in ordered for a in own)
        return Matched(instances, arrivals, _waits(instances, arrivals), self.problems)


def _waits(instances: pd.DataFrame, arrivals: pd.DataFrame) -> pd.DataFrame:
    by_rank = arrivals.assign(transfer_us=arrivals.duration_us - arrivals.wait_us).groupby("rank")
    as_last = instances.groupby("last_rank").total_wait_us
    table = by_rank[["transfer_us", "wait_us"]].sum()
    table = table.assign(
        instances=by_rank.size(), times_last=as_last.size(), caused_wait_us=as_last.sum()
    )
    return WAITS.conform(table.fillna(0).reset_index())
