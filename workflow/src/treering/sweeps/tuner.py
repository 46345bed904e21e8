"""A configuration for NVIDIA's example tuner plugin, from the wins that stand above the noise."""

import math
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any

import pandas as pd

from treering.core.tables import groups_of
from treering.core.vocabulary import normalise
from treering.sweeps.labels import ABOVE_NOISE, describe_origin, describe_shape
from treering.sweeps.noise import Point, measure_points
from treering.sweeps.schemas import CANDIDATE, SHAPE
from treering.sweeps.summary import timed_samples
from treering.sweeps.winners import judge_sizes

_COLLECTIVES = ("broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce")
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
_LARGEST_BYTES = 2**63 - 1
_HEADER = """\
# For NVIDIA's example tuner plugin (NCCL 2.27.5 or later). Written by treering.
# Select it with NCCL_TUNER_PLUGIN, and this file with NCCL_TUNER_CONFIG_FILE.
#
# The plugin answers "1 channel" unless a row gives a count. So each row has one, and the rows of
# a communicator cover all sizes. Collectives and communicators that have NO row below also get
# 1 channel: measure them too before a real job loads this file.
#
# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks
"""

Curves = dict[str, dict[int, Point]]


def tuner_config(measurements: pd.DataFrame, *, tie_percent: float) -> str:
    lines: list[str] = []
    covered: set[tuple[str, int, int]] = set()
    shapes = groups_of(timed_samples(measurements), SHAPE)
    # The plugin cannot tell dtypes or modes apart, so the best-measured plain shape speaks for all.
    for shape, samples in sorted(shapes, key=lambda s: (s[0]["mode"] is not None, -len(s[1]))):
        key = (shape["collective"], shape["nodes"], shape["world_size"])
        title = " ".join(f"# {describe_shape(shape)}; {describe_origin(shape)}".split())
        if key in covered:
            lines += ["#", title, "# No rows: those above already cover this communicator."]
            continue
        body = list(_shape_lines(shape, samples, tie_percent))
        if any(not line.startswith("#") for line in body):
            covered.add(key)
        lines += ["#", title, *body]
    return _HEADER + "".join(f"{line}\n" for line in lines)


def _shape_lines(
    shape: Mapping[str, Any], samples: pd.DataFrame, tie_percent: float
) -> Iterator[str]:
    if shape["backend"] != "nccl":
        yield "# No rows: this was not measured on NCCL."
        return
    if shape["collective"] not in _COLLECTIVES:
        yield "# No rows: the plugin cannot tune this collective."
        return
    forced, others = _split_candidates(samples)
    if len(forced) < 2:
        yield "# No rows: it needs two candidates with algorithm, protocol and channels all known."
        return
    verdicts = list(judge_sizes(forced, tie_percent))
    if not any(verdict["evidence"] == ABOVE_NOISE for verdict in verdicts):
        yield "# No rows: no candidate wins by more than the noise."
        return
    for verdict in judge_sizes({**forced, **others}, tie_percent):
        if verdict["evidence"] == ABOVE_NOISE and verdict["winner"] in others:
            yield (
                f"# Take care: at {verdict['size_bytes']} bytes a candidate that no row can "
                "select was faster."
            )
    sizes = [verdict["size_bytes"] for verdict in verdicts]
    ends = [*(math.isqrt(low * high) for low, high in pairwise(sizes)), _LARGEST_BYTES]
    start = 0
    choices = zip(_choices(verdicts, forced, tie_percent), ends, strict=True)
    for choice, stretch in groupby(choices, key=lambda pair: pair[0]):
        end = list(stretch)[-1][1]
        collective = normalise(shape["collective"])
        yield f"{collective},{start},{end},{choice},{shape['nodes']},{shape['world_size']}"
        start = end + 1


def _split_candidates(samples: pd.DataFrame) -> tuple[Curves, Curves]:
    """Those that a row can select, named by its fields, and the rest."""
    forced: Curves = {}
    others: Curves = {}
    for candidate, part in groups_of(samples, CANDIDATE):
        used = part.channels_used.dropna()
        channels = candidate["channels"] or (int(used.max()) if len(used) else None)
        fields = (_ALGORITHMS.get(candidate["algorithm"]), _PROTOCOLS.get(candidate["protocol"]))
        if all(fields) and channels and candidate["variant"] is None:
            forced[f"{fields[0]},{fields[1]},{channels}"] = measure_points(part)
        else:
            others[str(candidate)] = measure_points(part)
    return forced, others


def _choices(verdicts: list[dict[str, Any]], curves: Curves, tie_percent: float) -> Iterator[str]:
    """Where nothing wins clearly, keep the nearest clear winner unless it loses clearly there."""
    sizes = [verdict["size_bytes"] for verdict in verdicts]
    clear = [i for i, verdict in enumerate(verdicts) if verdict["evidence"] == ABOVE_NOISE]
    for index, verdict in enumerate(verdicts):
        nearest = verdicts[min(clear, key=lambda i: abs(i - index))]["winner"]
        size, fastest = sizes[index], verdict["fastest"]
        if nearest in (fastest, verdict["runner_up"]):
            yield nearest
            continue
        # A third candidate, which the verdict at this size says nothing about.
        limit_us = curves[fastest][size].median_us * (1 + tie_percent / 100)
        keeps_up = size in curves[nearest] and curves[nearest][size].median_us <= limit_us
        yield nearest if keeps_up else fastest
