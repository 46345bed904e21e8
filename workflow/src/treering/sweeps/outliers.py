"""Find the slow runs among many runs of one curve, and the hosts that explain them.

An *outlier* is a run that is much slower than its *peers*, the other runs of its curve. A *suspect*
is a host whose runs are mostly outliers. The runs of one launch count as one run.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from treering.core.tables import groups_of, rows_of
from treering.sweeps.schemas import CURVE, OUTLIERS, SUSPECT_HOSTS, SizeBand
from treering.sweeps.summary import timed_samples

# These five are judgements.
MIN_RUNS = 4  # Fewer runs cannot show what is normal.
_MIN_REFERENCE_RUNS = 3
_BANDS = 3  # The sizes are cut into thirds, and the middle third is not used.
_OUTLIER_SIGMAS = 5.0
_SUSPECT_SHARE = 0.75  # The share of a host's runs that must be slow.

# In a normal distribution, the 10th percentile lies this many standard deviations under the median.
_P10_TO_MEDIAN_SIGMAS = 1.28
# The median of normal values has about π / 2 times the variance of their mean.
_MEDIAN_VARIANCE_RATIO = 1.5


class _Slowdown(NamedTuple):
    band: SizeBand
    percent: float


class _JudgedRun(NamedTuple):
    hosts: frozenset[str]
    slowdown: _Slowdown | None  # None for a run that is like its peers.


def find_outliers(
    measurements: pd.DataFrame, *, outlier_percent: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make a table of outliers and a table of suspects.

    No run is an outlier unless it takes more than `outlier_percent` longer than is typical.
    """
    outlier_rows = []
    judged_runs = []
    for curve, samples in groups_of(timed_samples(measurements), CURVE):
        if samples.launch.nunique() < MIN_RUNS:
            continue
        times_us = samples.pivot_table(
            "time_us", index="launch", columns="size_bytes", aggfunc="median"
        )
        slowdowns = _slow_launches(times_us, outlier_percent)
        runs = samples.drop_duplicates("launch")[["launch", "file", "run", "hosts"]]
        for run in rows_of(runs):
            slowdown = slowdowns.get(run["launch"])
            judged_runs.append(_JudgedRun(frozenset(split_hosts(run["hosts"])), slowdown))
            if slowdown:
                outlier_rows.append(
                    {
                        **curve,
                        **run,
                        "sizes": slowdown.band,
                        "slowdown_percent": slowdown.percent,
                        "peers": len(times_us) - 1,
                    }
                )
    return OUTLIERS.from_rows(outlier_rows), SUSPECT_HOSTS.from_rows(_pick_suspects(judged_runs))


def split_hosts(cell: str | None) -> list[str]:
    """List the names in a cell of a `hosts` column."""
    return cell.split() if cell else []


def _slow_launches(times_us: pd.DataFrame, outlier_percent: float) -> dict[int, _Slowdown]:
    """Find the slow launches in a table with a row for each launch and a column for each size.

    A bad link shows at large sizes, and a bad host often only at small ones, so both are tried.
    For a launch that is slow at both, the large sizes are reported.
    """
    log_times = pd.DataFrame(np.log(times_us.loc[:, times_us.count() >= MIN_RUNS]))
    size_count = len(log_times.columns)
    band_width = max(1, size_count // _BANDS)
    bands = {}
    if size_count >= _BANDS:
        bands[SizeBand.SMALL] = log_times.iloc[:, :band_width]
    bands[SizeBand.LARGE] = log_times.iloc[:, -band_width:]
    slowdowns = {}
    for band, band_log_times in bands.items():
        for launch, percent in _slow_in_band(band_log_times, outlier_percent).items():
            slowdowns[launch] = _Slowdown(band, percent)
    return slowdowns


def _slow_in_band(log_times: pd.DataFrame, outlier_percent: float) -> dict[int, float]:
    """Give the slowdown in percent of each launch that is slow over these sizes."""
    # A launch's score is the logarithm of its usual ratio to the median time at a size.
    scores = (log_times - log_times.median()).median(axis=1).dropna()
    if len(scores) < MIN_RUNS:
        return {}
    # The faster half sets the standard, since one bad host among four is in half of all pairs.
    reference = scores.nsmallest(max(_MIN_REFERENCE_RUNS, len(scores) // 2))
    # The slowest of that half is the median of all, and its 20th percentile is their 10th.
    sigma_between_runs = (reference.max() - reference.quantile(0.2)) / _P10_TO_MEDIAN_SIGMAS
    sigma = max(sigma_between_runs, _sigma_from_scatter(log_times.loc[reference.index]))
    limit = max(np.log1p(outlier_percent / 100), _OUTLIER_SIGMAS * sigma)
    typical_score = scores[scores - reference.median() <= limit].median()
    return {
        int(launch): float(np.expm1(excess)) * 100
        for launch, excess in zip(scores.index, scores - typical_score, strict=True)
        if excess > limit
    }


def _sigma_from_scatter(log_times: pd.DataFrame) -> float:
    """Estimate how far the scatter of single times moves a score.

    The scores of a few runs can agree by chance, so their spread alone would be too small.
    """
    residuals = (log_times - log_times.mean()).to_numpy()
    variance = np.nanmean(residuals**2)
    return float(np.sqrt(variance * _MEDIAN_VARIANCE_RATIO / len(log_times.columns)))


def _pick_suspects(runs: Sequence[_JudgedRun]) -> Iterator[dict[str, Any]]:
    """Pick suspects one by one, and drop the runs of each, so that its partners are not blamed."""
    while True:
        run_counts = Counter(host for run in runs for host in run.hosts)
        slow_counts = Counter(host for run in runs if run.slowdown for host in run.hosts)
        mostly_slow_hosts = [
            host
            for host in sorted(slow_counts)
            if slow_counts[host] >= _SUSPECT_SHARE * run_counts[host]
        ]
        if not mostly_slow_hosts:
            return
        suspect = max(mostly_slow_hosts, key=lambda host: slow_counts[host])
        suspect_runs = [run for run in runs if suspect in run.hosts]
        slowdowns = [run.slowdown.percent for run in suspect_runs if run.slowdown]
        # Hosts that only ever ran together cannot be told apart.
        inseparable_hosts = [
            host
            for host in mostly_slow_hosts
            if run_counts[host] == len(suspect_runs)
            and all(host in run.hosts for run in suspect_runs)
        ]
        yield {
            "host": " or ".join(inseparable_hosts),
            "slow_runs": len(slowdowns),
            "runs": len(suspect_runs),
            "slowdown_percent": median(slowdowns),
            "hosts": " ".join(inseparable_hosts),
        }
        runs = [run for run in runs if suspect not in run.hosts]
