"""Fit the constants of prior.json to measured curves.

    python -m treering.estimators.prior_fit CURVES.csv > workflow/src/treering/estimators/prior.json

The CSV needs system, table, collective, world_size, size_bytes and time_us, at 2, 4 and 8 ranks.
"""

import json
import sys

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from treering.core.tables import groups_of
from treering.core.vocabulary import bus_factor
from treering.estimators.curve_fit import Floats, log_times
from treering.estimators.prior import FITTED_WORLDS, Prior

_START = np.array([2.3, 15.0, -1.3, 10.5, 0.3, 14.8])
_PULL = np.array([0, 0, 0.03, 0.05, 0.03, 0.05])  # Keeps a step that a curve lacks in its place.
_SHAPE = [f"shape{index}" for index in range(len(_START))]


def fit_shapes(measured: pd.DataFrame) -> pd.DataFrame:
    """A row for each curve."""
    rows = []
    for curve, points in groups_of(measured, ["system", "table", "collective", "world_size"]):
        times = points.groupby("size_bytes").time_us.median()
        factor = bus_factor(curve["collective"], curve["world_size"])
        shape = _fit_shape(np.log2(times.index.to_numpy(float)), np.log(times.to_numpy()), factor)
        rows.append({**curve, **dict(zip(_SHAPE, shape, strict=True))})
    return pd.DataFrame(rows)


def _fit_shape(log2_sizes: Floats, observed: Floats, factor: float) -> Floats:
    def errors(shape: Floats) -> Floats:
        misfit = log_times(shape[None], log2_sizes, factor)[0] - observed
        return np.concatenate([misfit, _PULL * (shape - _START)])

    return np.asarray(least_squares(errors, _START, loss="soft_l1", f_scale=0.05).x)


def fit_prior(shapes: pd.DataFrame) -> Prior:
    prior = Prior({}, {}, {})
    for key, own in groups_of(shapes, ["collective"]):
        name = key["collective"]
        means = own.groupby(["system", "world_size"])[_SHAPE].mean()
        centres = means.groupby("system").mean()
        shifts = (means - centres).groupby("world_size").median().loc[list(FITTED_WORLDS)]
        # Many tables of one system show that it is common, but they are not independent.
        weights = np.sqrt(own.groupby("system").table.nunique())
        prior.shapes[name] = (centres + shifts.loc[4]).round(2).to_numpy().tolist()
        prior.shifts[name] = (shifts - shifts.loc[4]).round(2).to_numpy().tolist()
        prior.weights[name] = (weights / weights.sum()).round(3).tolist()
    return prior


def main(path: str) -> None:
    measured = pd.read_csv(path)
    prior = fit_prior(
        fit_shapes(measured.query("dtype == 'half'") if "dtype" in measured else measured)
    )
    sections = [
        f'  "{part}": {{\n'
        + ",\n".join(f'    "{name}": {json.dumps(v)}' for name, v in getattr(prior, part).items())
        + "\n  }"
        for part in ("shapes", "weights", "shifts")
    ]
    print("{\n" + ",\n".join(sections) + "\n}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
