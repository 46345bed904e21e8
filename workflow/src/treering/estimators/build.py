"""Write a fitted estimator to its files."""

import pandas as pd

from treering.core.errors import StrPath
from treering.core.files import write_json
from treering.core.findings import write_findings
from treering.estimators import schemas
from treering.estimators.fit import FittedEstimator, fit_estimator
from treering.estimators.schemas import ESTIMATOR_VERSION, EstimatorFiles


def build_estimator(
    collectives: pd.DataFrame, ops: pd.DataFrame, out_dir: StrPath, *, mix_devices: bool = False
) -> None:
    """Fit an estimator to tables of points, and write a folder that `Estimator.load` opens."""
    fitted = fit_estimator(collectives, ops, mix_devices=mix_devices)
    write_estimator(fitted, EstimatorFiles.in_folder(out_dir))


def write_estimator(fitted: FittedEstimator, files: EstimatorFiles) -> None:
    schemas.COLLECTIVE_POINTS.write(fitted.collectives, files.collectives)
    schemas.OP_POINTS.write(fitted.ops, files.ops)
    schemas.VALIDATION.write(fitted.validation, files.validation)
    schemas.ACCURACY.write(fitted.accuracy, files.accuracy)
    schemas.NEXT_SIZES.write(fitted.next_sizes, files.next_sizes)
    write_findings(fitted.findings, files.findings)
    # This comes last, so that a half-written folder cannot be loaded.
    write_json(fitted.description, files.description, version=ESTIMATOR_VERSION, indent=None)
