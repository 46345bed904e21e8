"""Turn the collectives in a job's traces into points for an estimator.

An "instance" is one collective whose calls were matched across ranks, so its transfer time is
known. A call that could not be matched has only its duration, which includes waiting for others.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from treering.core.groups import format_group, parse_group
from treering.core.tables import groups_of, rows_of
from treering.core.vocabulary import Collective
from treering.estimators.curve_fit import SD_PER_MEDIAN_DEVIATION
from treering.estimators.schemas import COLLECTIVE_POINTS, SourceKind
from treering.hardware.placement import count_nodes_if_known

# Samples that agree in these columns make one point. `pair` holds the two ranks of a send.
_POINT_KEYS = [
    "collective",
    "group",
    "group_size",
    "size_bytes",
    "includes_waiting",
    "backend",
    "pair",
]
# Among calls that include waiting, the quickest waited least. The exact quantile is a judgement.
_QUANTILE_WITH_WAITING = 0.1


class _JobPlacement:
    """What is known about the nodes on which a job's ranks ran."""

    def __init__(self, traces: pd.DataFrame, ranks_per_node: int | None) -> None:
        self._ranks_per_node = ranks_per_node
        self._host_by_rank = {
            trace["rank"]: trace["host_digest"] for trace in rows_of(traces) if trace["host_digest"]
        }

    def count_nodes(self, group: str | None) -> int | None:
        if not group:
            return None
        return count_nodes_if_known(parse_group(group), self._ranks_per_node, self._host_by_rank)

    def placed_pair(self, ranks: Sequence[int | None]) -> str | None:
        """Write the two ranks of a send as a group. None unless it is known where both ran."""
        distinct = {rank for rank in ranks if rank is not None}
        if len(distinct) != 2:
            return None
        pair = format_group(distinct)
        return pair if self.count_nodes(pair) else None


def traced_collective_points(
    name: str,
    *,
    traces: pd.DataFrame,
    calls: pd.DataFrame,
    instances: pd.DataFrame,
    arrivals: pd.DataFrame,
    ranks_per_node: int | None,
) -> pd.DataFrame:
    """Make a point for each collective, group and size, from the tables of the traces stage."""
    placement = _JobPlacement(traces, ranks_per_node)
    samples = pd.concat(
        [
            _matched_samples(instances, arrivals, placement),
            _unmatched_samples(calls, arrivals, placement),
        ],
        ignore_index=True,
    )
    is_usable = (
        samples.collective.notna()
        & (samples.group_size > 1)
        & (samples.size_bytes > 0)
        & (samples.time_us > 0)
        & (samples.backend == _main_backend(traces, calls))
    )
    rows = []
    for key, alike in groups_of(samples[is_usable.fillna(False)], _POINT_KEYS):
        labels = {
            "source": f"{SourceKind.TRACE} {name}",
            "device": traces.device.mode()[0],
            "origin": traces.origin[0],
        }
        rows.append(_summarize_samples(key, alike.time_us, placement) | labels)
    return COLLECTIVE_POINTS.from_rows(rows)


def _matched_samples(
    instances: pd.DataFrame, arrivals: pd.DataFrame, placement: _JobPlacement
) -> pd.DataFrame:
    """Give the transfer times of the instances in which all ranks moved the same amount."""
    even = instances[instances.even]
    sends = even.instance[even.collective == Collective.SEND_RECV]
    send_arrivals = arrivals[arrivals.instance.isin(sends)]
    pair_by_instance = {
        instance: placement.placed_pair(ranks.tolist())
        for instance, ranks in send_arrivals.groupby("instance")["rank"]
    }
    samples = even.assign(
        time_us=even.transfer_us,
        includes_waiting=~even.complete,
        pair=even.instance.map(pair_by_instance).astype(object),
    )
    return samples[[*_POINT_KEYS, "time_us"]]


def _unmatched_samples(
    calls: pd.DataFrame, arrivals: pd.DataFrame, placement: _JobPlacement
) -> pd.DataFrame:
    """Give the durations of the calls that belong to no instance."""
    call_ids = pd.MultiIndex.from_frame(calls[["trace", "event"]])
    matched_ids = pd.MultiIndex.from_frame(arrivals[["trace", "event"]])
    unmatched = calls[~call_ids.isin(matched_ids)].reset_index(drop=True)
    sends = unmatched.loc[unmatched.collective == Collective.SEND_RECV, ["rank", "peer"]]
    pairs = [placement.placed_pair([send["rank"], send["peer"]]) for send in rows_of(sends)]
    samples = unmatched.assign(
        time_us=unmatched.duration_us,
        includes_waiting=True,
        pair=pd.Series(pairs, index=sends.index, dtype=object),
    )
    return samples[[*_POINT_KEYS, "time_us"]]


def _main_backend(traces: pd.DataFrame, calls: pd.DataFrame) -> str:
    """Name the backend whose times count.

    A scheduler asks about the main library's collectives, so custom kernels must not answer. Nor
    must gloo in a job on NCCL, where it carries only bookkeeping, or in a trace of a GPU job that
    recorded only the host.
    """
    uses_nccl = traces.backend.str.contains("nccl").any() or (calls.backend != "gloo").any()
    return "nccl" if uses_nccl or traces.host_only.any() else "gloo"


def _summarize_samples(
    key: Mapping[str, Any], samples_us: pd.Series, placement: _JobPlacement
) -> dict[str, Any]:
    times_us = samples_us.to_numpy()
    quantile = _QUANTILE_WITH_WAITING if key["includes_waiting"] else 0.5
    time_us = float(np.quantile(times_us, quantile))
    median_deviation = float(np.median(np.abs(np.log(times_us / time_us))))
    if key["collective"] == Collective.SEND_RECV:
        # A send involves two ranks, however large its process group is.
        world_size = 2
        group = key["pair"]
    else:
        world_size = key["group_size"]
        group = key["group"]
    return {
        **key,
        "world_size": world_size,
        "nodes": placement.count_nodes(group),
        "group": group,
        "time_us": time_us,
        "samples": len(times_us),
        "scatter_percent": 100 * SD_PER_MEDIAN_DEVIATION * median_deviation,
    }
