"""Among many runs of one curve, the slow ones, and the hosts that they share."""

from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from treering.core.tables import groups_of, rows_of
from treering.sweeps.schemas import CURVE, OUTLIERS, SUSPECT_HOSTS
from treering.sweeps.summary import timed_samples

MIN_RUNS = 4
_SIGMAS = 5.0
_SUSPECT_SHARE = 0.75  # Of a host's runs that must be slow.
# Mean distance between the 10th and the 50th percentile of a normal law, in standard deviations.
_LOWER_SPREAD_SIGMAS = 1.28


class _Verdict(NamedTuple):
    hosts: frozenset[str]
    slowdown_percent: float | None  # None for a run that is like its peers.


def find_outliers(
    measurements: pd.DataFrame, *, outlier_percent: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of slow runs, and one of the hosts that explain them."""
    outliers: list[dict[str, Any]] = []
    verdicts: list[_Verdict] = []
    for curve, samples in groups_of(timed_samples(measurements), CURVE):
        if samples.launch.nunique() < MIN_RUNS:
            continue
        times = samples.pivot_table(
            "time_us", index="launch", columns="size_bytes", aggfunc="median"
        )
        slow = _slow_launches(times, outlier_percent)
        for run in rows_of(samples.drop_duplicates("launch")[["launch", "file", "run", "hosts"]]):
            sizes, slowdown = slow.get(run["launch"], (None, None))
            verdicts.append(_Verdict(frozenset((run["hosts"] or "").split()), slowdown))
            if slowdown is not None:
                found = {"sizes": sizes, "slowdown_percent": slowdown, "peers": len(times) - 1}
                outliers.append({**curve, **run, **found})
    return OUTLIERS.from_rows(outliers), SUSPECT_HOSTS.from_rows(_suspects(verdicts))


def _slow_launches(times: pd.DataFrame, outlier_percent: float) -> dict[int, tuple[str, float]]:
    """A bad link shows at large sizes and a bad host often only at small ones, so try both."""
    logs = pd.DataFrame(np.log(times.loc[:, times.count() >= MIN_RUNS]))
    third = max(1, logs.shape[1] // 3)
    bands = {"large": logs.iloc[:, -third:]}
    if logs.shape[1] >= 3:
        bands = {"small": logs.iloc[:, :third], **bands}
    slow: dict[int, tuple[str, float]] = {}
    for sizes, band in bands.items():
        scores = (band - band.median()).median(axis=1).dropna()
        if len(scores) < MIN_RUNS:
            continue
        # Judged by the faster runs: one bad host among four is in half of all pairs.
        faster = scores.nsmallest(max(3, len(scores) // 2))
        sigma = max(
            (faster.max() - faster.quantile(0.2)) / _LOWER_SPREAD_SIGMAS,
            _scatter(band.loc[faster.index]),
        )
        limit = max(np.log1p(outlier_percent / 100), _SIGMAS * sigma)
        typical = scores[scores - faster.median() <= limit].median()
        for launch, score in zip(scores.index, scores - typical, strict=True):
            if score > limit:
                slow[int(launch)] = (sizes, float(np.expm1(score)) * 100)
    return slow


def _scatter(band: pd.DataFrame) -> float:
    """How far noise from size to size alone moves a run's score. A few runs cannot show that."""
    residuals = (band - band.mean()).to_numpy()
    return float(np.sqrt(np.nanmean(residuals**2) * 1.5 / band.shape[1]))


def _suspects(verdicts: list[_Verdict]) -> Iterator[dict[str, Any]]:
    """Pick hosts one by one, each for the slow runs that no earlier pick explains."""
    while True:
        runs = Counter(host for verdict in verdicts for host in verdict.hosts)
        slow = Counter(h for v in verdicts if v.slowdown_percent is not None for h in v.hosts)
        likely = [host for host in sorted(slow) if slow[host] >= _SUSPECT_SHARE * runs[host]]
        if not likely:
            return
        best = max(likely, key=lambda host: slow[host])
        own = [v for v in verdicts if best in v.hosts]
        slowdowns = [v.slowdown_percent for v in own if v.slowdown_percent is not None]
        # Hosts that were only ever measured together cannot be told apart.
        twins = [h for h in likely if runs[h] == len(own) and all(h in v.hosts for v in own)]
        yield {
            "host": " or ".join(twins),
            "slow_runs": len(slowdowns),
            "runs": len(own),
            "slowdown_percent": median(slowdowns),
        }
        verdicts = [v for v in verdicts if best not in v.hosts]
