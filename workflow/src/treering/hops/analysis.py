"""Latency, bandwidth and crossovers of hops, and the links that are slow for their class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from treering.core.notes import Finding
from treering.core.phrases import duration, listed
from treering.core.sizes import format_size
from treering.core.tables import groups_of, rows_of
from treering.hops.classes import LABELS
from treering.hops.schemas import FITS, PAIRS, SLOW_LINKS, SUMMARY

_PAIR = ["hop", "path", "source", "target", "source_host", "target_host"]
_FEWEST_PEERS = 2


def summarize_timings(timings: pd.DataFrame, receipt: Mapping[str, Any]) -> pd.DataFrame:
    """For each class of hop, the median over its pairs."""
    points = timings.groupby(["hop", "size_bytes", "path"], as_index=False)[["median_ns"]].median()
    points = points.sort_values(["hop", "size_bytes", "path"], ascending=[True, True, False])
    labels = {"backend": receipt["backend"], "device": receipt["device"], "origin": "measured"}
    columns = {
        "label": points.hop.map(LABELS),
        "total_ns": points.median_ns,
        "stall_ns": None,
        "messages": 1,
    }
    return SUMMARY.conform(points.assign(**columns, **labels))


def fit_line(sizes: pd.Series, times_ns: pd.Series) -> dict[str, float | None]:
    """time = latency + size / bandwidth, with the least relative error."""
    if sizes.nunique() < 2:
        return {"latency_ns": None, "bandwidth_GBs": None}
    terms = (
        np.column_stack([np.ones(len(sizes)), sizes / sizes.max()]) / times_ns.to_numpy()[:, None]
    )
    latency_ns, largest_ns = nnls(terms, np.ones(len(sizes)))[0]
    return {
        "latency_ns": latency_ns,
        "bandwidth_GBs": sizes.max() / largest_ns if largest_ns > 1e-9 else None,
    }


def fit_hops(summary: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, hop in summary.groupby("hop", sort=False):
        crossover = _crossover(
            hop.pivot(index="size_bytes", columns="path", values="total_ns").dropna()
        )
        for _, own in hop.groupby("path", sort=False):
            line = fit_line(own.size_bytes * own.messages, own.total_ns)
            rows.append({**rows_of(own.head(1))[0], **line, "crossover_bytes": crossover})
    return FITS.from_rows(rows)


def _crossover(times: pd.DataFrame) -> int | None:
    """The last size at which the faster path changes, between the two sizes around it."""
    if times.shape[1] < 2:
        return None
    gaps = (times.iloc[:, 0] - times.iloc[:, 1]).pipe(lambda gaps: gaps[gaps != 0])
    sizes, values = gaps.index.to_numpy(float), gaps.to_numpy()
    changes = np.flatnonzero(values[:-1] * values[1:] < 0)
    if not len(changes):
        return None
    at = changes[-1]
    share = float(values[at] / (values[at] - values[at + 1]))
    return round(float(sizes[at] + (sizes[at + 1] - sizes[at]) * share))


def fit_pairs(timings: pd.DataFrame) -> pd.DataFrame:
    return PAIRS.from_rows(
        pair | fit_line(own.size_bytes, own.median_ns) for pair, own in groups_of(timings, _PAIR)
    )


def find_slow_links(timings: pd.DataFrame, slow_percent: float) -> pd.DataFrame:
    """A link is slow if even its quick messages lose to the slow ones of its typical peer."""
    rows = []
    for _, own in groups_of(timings, ["hop", "path"]):
        sizes = sorted(set(own.size_bytes))
        if len(own) <= _FEWEST_PEERS * len(sizes):
            continue
        typical = own.groupby("size_bytes")[["median_ns", "high_ns"]].transform("median")
        own = own.assign(
            ratio=own.median_ns / typical.median_ns, is_clear=own.low_ns > typical.high_ns
        )
        for pair, link in groups_of(own, _PAIR):
            # Two sizes must agree, since one can be a hiccup of the machine.
            for band, ends in (("large", sizes[-2:]), ("small", sizes[:2])):
                part = link[link.size_bytes.isin(ends)]
                if part.is_clear.all() and part.ratio.min() >= 1 + slow_percent / 100:
                    rows.append(
                        pair | {"sizes": band, "slowdown_percent": (part.ratio.mean() - 1) * 100}
                    )
                    break
    return SLOW_LINKS.from_rows(rows)


def hop_findings(
    summary: pd.DataFrame, fits: pd.DataFrame, slow_links: pd.DataFrame
) -> Iterator[Finding]:
    for link in rows_of(slow_links):
        yield Finding(
            "warning",
            f"The link from rank {link['source']} ({link['source_host']}) to rank {link['target']} "
            f"({link['target_host']}) takes {link['slowdown_percent']:.0f}% longer than its "
            f"class for {link['sizes']} messages by {link['path']}.",
        )
    for hop, own in fits.groupby("hop", sort=False):
        paths, points = rows_of(own), summary[summary.hop == hop]
        lines = listed(
            f"{row['path']} {duration(row['latency_ns'] / 1e3)}"
            + (f" and {row['bandwidth_GBs']:.3g} GB/s" if row["bandwidth_GBs"] else "")
            for row in paths
            if row["latency_ns"] is not None
        ).replace("GB/s and", "GB/s,")
        fastest = points.path[
            points[points.size_bytes == points.size_bytes.max()].total_ns.idxmin()
        ]
        crossover = paths[0]["crossover_bytes"]
        scope = f"from about {format_size(crossover)} on" if crossover else "at every size"
        verdict = f" {fastest} is faster {scope}." if len(paths) > 1 else ""
        yield Finding("note", f"{hop} ({paths[0]['origin']}): {lines or 'one size only'}.{verdict}")
    if (stalled := summary[summary.stall_ns > 0]).size:
        text = f"Senders ran out of credits from {format_size(stalled.size_bytes.min())} on"
        yield Finding("note", f"{text}, for up to {duration(stalled.stall_ns.max() / 1e3)}.")
