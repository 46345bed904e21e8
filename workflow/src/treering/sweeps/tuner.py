"""Write a config for NVIDIA's example tuner plugin, from the wins that are above the noise.

A *row* of the config selects an algorithm, a protocol and a channel count for one collective, on
communicators of one size, over a range of message sizes. A candidate is *selectable* if these
three are known and nothing else sets it apart.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from treering.core.tables import groups_of
from treering.core.vocabulary import Collective, normalise
from treering.sweeps.labels import describe_origin, describe_scenario
from treering.sweeps.noise import measure_points
from treering.sweeps.schemas import CANDIDATE, SCENARIO, Evidence
from treering.sweeps.summary import timed_samples
from treering.sweeps.winners import Contest, Curves, judge_sizes

_TUNABLE_COLLECTIVES = (
    Collective.BROADCAST,
    Collective.REDUCE,
    Collective.ALL_GATHER,
    Collective.REDUCE_SCATTER,
    Collective.ALL_REDUCE,
)
# The plugin's spellings.
_ALGORITHMS = {
    "Tree": "tree",
    "Ring": "ring",
    "CollNetDirect": "collnet_direct",
    "CollNetChain": "collnet_chain",
    "NVLS": "nvls",
    "NVLSTree": "nvls_tree",
    "PAT": "pat",
}
_PROTOCOLS = {"LL": "ll", "LL128": "ll128", "Simple": "simple"}
_MAX_BYTES = 2**63 - 1
_HEADER = """\
# For NVIDIA's example tuner plugin (NCCL 2.27.5 or later). Written by treering.
# Select the plugin with NCCL_TUNER_PLUGIN, and this file with NCCL_TUNER_CONFIG_FILE.
#
# The plugin uses only 1 channel unless a row gives a count. So each row has a count, and the
# rows of a communicator cover all sizes. Collectives and communicators that have NO row below
# get only 1 channel. Measure them too before a real job loads this file.
#
# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks
"""


class _Section(NamedTuple):
    """What the config says about one scenario."""

    comments: Sequence[str]
    rows: Sequence[str] = ()


def tuner_config(measurements: pd.DataFrame, *, tie_percent: float) -> str:
    """Make the text of the config. A scenario that gets no rows gets a comment that says why."""
    lines = []
    covered: set[tuple[str, int, int]] = set()
    # The plugin cannot tell dtypes or modes apart, so the first scenario with rows stands for all.
    for scenario, samples in sorted(
        groups_of(timed_samples(measurements), SCENARIO), key=_priority
    ):
        target = (scenario["collective"], scenario["nodes"], scenario["world_size"])
        if target in covered:
            section = _no_rows("the rows above already cover this communicator")
        else:
            section = _section(scenario, samples, tie_percent)
        if section.rows:
            covered.add(target)
        title = f"{describe_scenario(scenario)}; {describe_origin(scenario)}"
        one_line_title = " ".join(title.split())  # A line break in a name would end the comment.
        lines.append("#")
        lines += [f"# {comment}" for comment in (one_line_title, *section.comments)]
        lines += section.rows
    return _HEADER + "".join(f"{line}\n" for line in lines)


def _priority(group: tuple[Mapping[str, Any], pd.DataFrame]) -> tuple[bool, int]:
    """A sort key that puts plain runs first, and among them those with the most samples."""
    scenario, samples = group
    return scenario["mode"] is not None, -len(samples)


def _no_rows(reason: str) -> _Section:
    return _Section(comments=[f"No rows: {reason}."])


def _section(scenario: Mapping[str, Any], samples: pd.DataFrame, tie_percent: float) -> _Section:
    if scenario["backend"] != "nccl":
        return _no_rows("this was not measured on NCCL")
    if scenario["collective"] not in _TUNABLE_COLLECTIVES:
        return _no_rows("the plugin cannot tune this collective")
    selectable, unselectable = _split_candidates(samples)
    if len(selectable) < 2:
        return _no_rows("this needs two candidates with algorithm, protocol and channels all known")
    contests = judge_sizes(selectable, tie_percent)
    if not any(contest.evidence == Evidence.ABOVE_NOISE for contest in contests):
        return _no_rows("no candidate wins by more than the noise")
    warnings = [
        f"Take care: at {contest.size_bytes} bytes, the fastest candidate is one that a row "
        "cannot select."
        for contest in judge_sizes({**selectable, **unselectable}, tie_percent)
        if contest.evidence == Evidence.ABOVE_NOISE and contest.winner in unselectable
    ]
    sizes = [contest.size_bytes for contest in contests]
    choices = _choose_candidates(contests, selectable, tie_percent)
    return _Section(comments=warnings, rows=_rows(scenario, sizes, choices))


def _split_candidates(samples: pd.DataFrame) -> tuple[Curves, Curves]:
    """Give the curves of the selectable candidates, and those of the others.

    A selectable one is named by its fields of a row, such as `ring,simple,12`.
    """
    selectable = {}
    unselectable = {}
    has_one_variant = samples.variant.nunique(dropna=False) == 1
    for candidate, candidate_samples in groups_of(samples, CANDIDATE):
        algorithm = _ALGORITHMS.get(candidate["algorithm"])
        protocol = _PROTOCOLS.get(candidate["protocol"])
        channels = candidate["channels"] or _most_channels_used(candidate_samples)
        points = measure_points(candidate_samples)
        is_plain = has_one_variant or candidate["variant"] is None
        if algorithm and protocol and channels and is_plain:
            selectable[f"{algorithm},{protocol},{channels}"] = points
        else:
            unselectable[str(candidate)] = points
    return selectable, unselectable


def _most_channels_used(samples: pd.DataFrame) -> int | None:
    counts = samples.channels_used.dropna()
    return None if counts.empty else int(counts.max())


def _choose_candidates(
    contests: Sequence[Contest], curves: Curves, tie_percent: float
) -> list[str]:
    """Choose a candidate for each contest: the nearest clear winner, unless it falls behind."""
    clear_indices = [
        index for index, contest in enumerate(contests) if contest.evidence == Evidence.ABOVE_NOISE
    ]
    choices = []
    for index, contest in enumerate(contests):
        nearest_index = min(clear_indices, key=lambda clear_index: abs(clear_index - index))
        nearest_winner = contests[nearest_index].winner
        if _keeps_up(nearest_winner, contest, curves, tie_percent):
            choices.append(nearest_winner)
        else:
            choices.append(contest.fastest)
    return choices


def _keeps_up(candidate: str, contest: Contest, curves: Curves, tie_percent: float) -> bool:
    if candidate in (contest.fastest, contest.runner_up):
        return True
    # The contest says nothing about a third candidate, so compare the medians.
    point = curves[candidate].get(contest.size_bytes)
    fastest_us = curves[contest.fastest][contest.size_bytes].median_us
    return point is not None and point.median_us <= fastest_us * (1 + tie_percent / 100)


def _rows(scenario: Mapping[str, Any], sizes: Sequence[int], choices: Sequence[str]) -> list[str]:
    """Cover all message sizes. A row ends where the choice changes, midway on a log scale."""
    collective = normalise(scenario["collective"])
    communicator = f"{scenario['nodes']},{scenario['world_size']}"
    rows = []
    start_bytes = 0
    for (size, choice), (next_size, next_choice) in pairwise(zip(sizes, choices, strict=True)):
        if next_choice != choice:
            end_bytes = math.isqrt(size * next_size)
            rows.append(f"{collective},{start_bytes},{end_bytes},{choice},{communicator}")
            start_bytes = end_bytes + 1
    rows.append(f"{collective},{start_bytes},{_MAX_BYTES},{choices[-1]},{communicator}")
    return rows
