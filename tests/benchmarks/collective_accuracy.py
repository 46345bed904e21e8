"""Errors of the collective model on measured curves, beside PyTorch's profile-guided estimator.

    python tests/benchmarks/collective_accuracy.py CORPUS

Each curve is shown in part to both, which then predict the rest. Each system is scored with a
prior that was fitted without it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from torch._inductor.fx_passes.profile_guided_estimation import CollectiveRecord, ProfileData

from treering import CollectiveModel, read_perf_log
from treering.estimators.prior_fit import fit_prior, fit_shapes

COLUMNS = ["collective", "world_size", "nodes", "size_bytes", "time_us"]
KIB, MIB = 2**10, 2**20


def size_splits(curve, rng):
    size = curve.size_bytes
    yield "every_second", curve.iloc[::2], curve.iloc[1:-1:2]
    spread = size.isin([4 * KIB, MIB, 64 * MIB])
    if spread.sum() == 3:
        yield "three_spread", curve[spread], curve[~spread]
    for _ in range(5):
        large = size.isin(rng.choice(size[size >= MIB], 3, replace=False))
        yield "three_large", curve[large], curve[~large]
    for edge in 2 ** np.arange(16, 27, 2):
        yield "down_16x", curve[size >= edge], curve[size == edge // 16]
    for edge in 2 ** np.arange(15, 26):
        yield "up_16x", curve[size <= edge], curve[size == edge * 16]


def splits(curves):
    rng = np.random.default_rng(0)
    for _, family in curves.groupby(["table", "collective"]):
        for world_size, curve in family.groupby("world_size"):
            yield from size_splits(curve, rng)
            if family.world_size.nunique() >= 3:
                yield "unseen_world", family[family.world_size != world_size], curve


def pge_times(known, asked):
    profile = ProfileData()
    for row in known.itertuples():
        count, ranks = row.size_bytes // 2, tuple(range(row.world_size))
        record = CollectiveRecord(
            row.collective, ranks, len(ranks), count, count, "Half", row.time_us
        )
        profile.collectives.append(record)
    profile._build_indices()
    for row in asked.itertuples():
        ranks = tuple(range(row.world_size))
        answer = profile.lookup_collective(row.collective, ranks, row.size_bytes // 2, "Half")
        yield answer[0] * 1e3 if answer else np.nan


def errors(setting, known, asked, prior=None):
    model = CollectiveModel.fit(known[COLUMNS], prior=prior)
    for row, pge_us in zip(asked.itertuples(), pge_times(known, asked), strict=True):
        ours = model.predict(
            row.collective, world_size=row.world_size, size_bytes=row.size_bytes, nodes=row.nodes
        )
        yield {
            "setting": setting,
            "ours": abs(ours.time_us / row.time_us - 1) * 100 if ours else np.nan,
            "pge": abs(pge_us / row.time_us - 1) * 100,
            "inside": bool(ours and ours.low_us <= row.time_us <= ours.high_us),
        }


def summarize(rows):
    return (
        pd.DataFrame(rows)
        .groupby("setting")
        .agg(
            points=("ours", "size"),
            answered=("ours", "count"),
            median=("ours", "median"),
            p90=("ours", lambda error: error.quantile(0.9)),
            in_interval=("inside", "mean"),
            pge_median=("pge", "median"),
            pge_p90=("pge", lambda error: error.quantile(0.9)),
        )
    )


def read_curves(path):
    rows = pd.read_csv(path).query("dtype == 'half'")
    return rows.groupby(["table", "system", *COLUMNS[:-1]], as_index=False).time_us.median()


def score(curves, prior_for=lambda system: None):
    priors = {system: prior_for(system) for system in curves.system.unique()}
    return summarize(
        error
        for setting, known, asked in splits(curves)
        if len(known) >= 3 and len(asked)
        for error in errors(setting, known, asked, priors[asked.system.iloc[0]])
    )


def score_held_out(curves, generation=lambda system: system):
    shapes = fit_shapes(curves)
    return score(
        curves, lambda s: fit_prior(shapes[shapes.system.map(generation) != generation(s)])
    )


def score_eighty_ranks(corpus):
    small, tall, wide = (
        read_perf_log(corpus / f"nccl-tests/h100_{name}_five_collectives.log")
        for name in ("1node_n8", "10node_n10", "10node_n80")
    )
    known = pd.concat([small, tall])
    return summarize(
        e for name, asked in wide.groupby("collective") for e in errors(name, known, asked)
    )


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    known_systems = read_curves(corpus / "curves/aiconfigurator.csv")
    for title, compute in {
        "Each system left out of the prior": lambda: score_held_out(known_systems),
        "80 ranks from 8 and 10": lambda: score_eighty_ranks(corpus),
        "Vidur": lambda: score(read_curves(corpus / "curves/vidur.csv")),
        "B200 and B300 left out together": lambda: score_held_out(
            known_systems, lambda system: system.replace("b300", "b200")
        ),
    }.items():
        print(f"\n{title}\n{compute().round(2).to_string()}", flush=True)
