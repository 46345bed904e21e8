"""Rank the parallel layouts of one plan."""

from treering.config.plans import Plan
from treering.estimators.estimator import Estimator
from treering.orchestration.job import Job, logged
from treering.plans.files import PlanFiles, write_plan
from treering.plans.planning import make_plan

snakemake: Job

with logged(snakemake):
    estimator_files = snakemake.input.estimator
    estimator = Estimator.load_files(*estimator_files[:2]) if estimator_files else None
    result = make_plan(Plan(**snakemake.params.plan), estimator)
    write_plan(result, PlanFiles(**snakemake.output))
