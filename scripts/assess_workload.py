"""Coverage, estimates and predicted steps."""

from pathlib import Path

from treering.config.workloads import CoverageRules
from treering.core.files import read_json
from treering.core.notes import Finding, write_findings
from treering.estimators.estimator import Estimator
from treering.graphs.compare import SPMD_VERSION
from treering.orchestration.job import Job, logged
from treering.traces.schemas import STEPS
from treering.workloads.assess import PricedStep, RealStep, write_assessment
from treering.workloads.files import lowest_rank_graphs, read_plans, readable, scaling_steps
from treering.workloads.findings import step_findings, workload_findings
from treering.workloads.schemas import FILLED

snakemake: Job

with logged(snakemake):
    given, params, out_dir = snakemake.input, snakemake.params, Path(snakemake.output.report).parent
    sources = readable(given.graphs, given.problems)
    steps, unfilled, origin = [], None, "no estimator, so only the SPMD check ran"
    remarks: list[Finding] = []
    if given.estimator:
        folders = [Path(given.estimator[0]).parent, *given.filling[:1]]
        estimators = [
            Estimator.load(each, ranks_per_node=params.ranks_per_node) for each in folders
        ]
        rules = CoverageRules(**params.rules)
        own, recompiled = lowest_rank_graphs(sources)
        remarks += step_findings(len(own), recompiled)
        pairs = list(zip([own, *scaling_steps(sources)], read_plans(given.plans), strict=True))
        steps = [PricedStep(*pair, estimators[-1], rules) for pair in pairs]
        unfilled = PricedStep(*pairs[0], estimators[0], rules) if given.filling else None
        origin = f"predicted, from tables that are {estimators[-1].origin}"
    real = RealStep.of(params.trace, STEPS.read(given.real_steps[0])) if params.trace else None
    write_assessment(out_dir, steps, unfilled, origin=origin, real=real)
    spmd = read_json(given.verdict, version=SPMD_VERSION)
    filled = FILLED.read(given.filling[1]) if given.filling else None
    findings = [*workload_findings(out_dir, spmd, filled, params.minimums), *remarks]
    write_findings(findings, snakemake.output.findings)
