"""Draw an estimator's curves over their points, and its accuracy."""

from treering.estimators.estimator import Estimator
from treering.estimators.schemas import COLLECTIVE_POINTS, VALIDATION
from treering.figures.estimators import draw_estimator
from treering.figures.saving import save_drawings
from treering.orchestration.job import Job, logged

snakemake: Job

with logged(snakemake):
    estimator = Estimator.load_files(snakemake.input.description, snakemake.input.ops)
    points = COLLECTIVE_POINTS.read(snakemake.input.collectives)
    validation = VALIDATION.read(snakemake.input.validation)
    save_drawings(
        draw_estimator(estimator, points, validation), snakemake.output[0], snakemake.threads
    )
