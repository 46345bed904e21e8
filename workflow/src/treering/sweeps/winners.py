"""Which candidate is fastest at each size, and over which ranges."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from statistics import median
from typing import Any

import pandas as pd

from treering.core.tables import groups_of, rows_of
from treering.sweeps.labels import (
    ABOVE_NOISE,
    ONE_SAMPLE,
    PARTLY_ABOVE_NOISE,
    TIE,
    WITHIN_NOISE,
    candidate_names,
)
from treering.sweeps.noise import Point, measure_points, ratio_intervals
from treering.sweeps.schemas import CANDIDATE, SHAPE, WINNER_SEGMENTS, WINNERS
from treering.sweeps.summary import timed_samples


def find_winners(measurements: pd.DataFrame, *, tie_percent: float) -> pd.DataFrame:
    """A row for each shape and size at which two or more candidates were measured."""
    rows: list[dict[str, Any]] = []
    for shape, samples in groups_of(timed_samples(measurements), SHAPE):
        candidates = groups_of(samples, CANDIDATE)
        if len(candidates) > 1:
            names = candidate_names([candidate for candidate, _ in candidates])
            curves = {n: measure_points(p) for n, (_, p) in zip(names, candidates, strict=True)}
            rows += ({**shape, **row} for row in judge_sizes(curves, tie_percent))
    return WINNERS.from_rows(rows)


def judge_sizes(
    curves: Mapping[str, Mapping[int, Point]], tie_percent: float
) -> Iterator[dict[str, Any]]:
    rankings = {
        size: sorted(
            (curve[size].median_us, name) for name, curve in curves.items() if size in curve
        )
        for size in sorted({size for curve in curves.values() for size in curve})
    }
    contests = [(size, [n for _, n in rank]) for size, rank in rankings.items() if len(rank) > 1]
    pairs = [(curves[names[0]][size], curves[names[1]][size]) for size, names in contests]
    intervals = ratio_intervals(pairs, comparisons=len(curves) - 1)
    for (size, names), (best, second), interval in zip(contests, pairs, intervals, strict=True):
        # Rounded, so that a margin of exactly tie_percent is not lost to the last bit.
        margin = round((second.median_us / best.median_us - 1) * 100, 9)
        low, high = interval or (None, None)
        is_tie = margin < tie_percent or margin == 0
        is_clear = low is not None and low > 0 and not is_tie
        yield {
            "size_bytes": size,
            "winner": TIE if is_tie else names[0],
            "fastest": names[0],
            "runner_up": names[1],
            "candidates": len(names),
            "margin_percent": margin,
            "margin_low_percent": low,
            "margin_high_percent": high,
            "evidence": ONE_SAMPLE if low is None else ABOVE_NOISE if is_clear else WITHIN_NOISE,
            "samples": min(best.samples, second.samples),
            "launches": min(best.launches, second.launches),
        }


def merge_segments(winners: pd.DataFrame) -> pd.DataFrame:
    """Merge neighbouring sizes that have one winner."""
    segments = []
    for shape, sizes in groups_of(winners, SHAPE):
        for winner, stretch in groupby(rows_of(sizes), key=lambda row: row["winner"]):
            points = list(stretch)
            margins = [point["margin_percent"] for point in points]
            evidence = [point["evidence"] for point in points]
            segments.append(
                {
                    **shape,
                    "winner": winner,
                    "start_bytes": points[0]["size_bytes"],
                    "end_bytes": points[-1]["size_bytes"],
                    "points": len(points),
                    "median_winner_margin_percent": median(margins),
                    "max_winner_margin_percent": max(margins),
                    "evidence": _overall(set(evidence)),
                    "points_above_noise": evidence.count(ABOVE_NOISE),
                    "min_samples": min(point["samples"] for point in points),
                }
            )
    return WINNER_SEGMENTS.from_rows(segments)


def _overall(evidence: set[str]) -> str:
    if len(evidence) == 1:
        return next(iter(evidence))
    return PARTLY_ABOVE_NOISE if ABOVE_NOISE in evidence else WITHIN_NOISE
