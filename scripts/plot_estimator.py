"""Draw an estimator over its data."""

from pathlib import Path

from treering.estimators.estimator import Estimator
from treering.estimators.schemas import COLLECTIVE_POINTS, VALIDATION
from treering.figures.estimators import draw_estimator
from treering.figures.style import save_drawings
from treering.orchestration.job import Job, logged

snakemake: Job

with logged(snakemake):
    given = snakemake.input
    estimator = Estimator.load(Path(given.description).parent)
    drawings = draw_estimator(
        estimator, COLLECTIVE_POINTS.read(given.collectives), VALIDATION.read(given.validation)
    )
    save_drawings(drawings, snakemake.output[0])
