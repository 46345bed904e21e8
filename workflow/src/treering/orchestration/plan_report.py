"""The figures and the page of `treering plan`, as the workflow would write them."""

import tempfile
from functools import partial
from pathlib import Path

from treering.core.verdict import SourceFindings, make_verdict
from treering.plans.files import PlanFiles, write_plan
from treering.plans.findings import plan_findings
from treering.plans.planning import PlanResult
from treering.plans.tables import layout_table, scaling_table


def write_plan_and_figures(result: PlanResult, tables: Path, figures: Path) -> None:
    # Loading matplotlib takes about as long as a small search.
    from treering.figures.plans import draw_plan
    from treering.figures.saving import save_drawings

    write_plan(result, PlanFiles.in_folder(tables))
    save_drawings(draw_plan(layout_table(result), scaling_table(result)), figures)


def plan_page(result: PlanResult) -> str:
    # Imported here, since only a report needs the stages and the templates.
    from treering.orchestration.check_report import build_page
    from treering.orchestration.stage import CheckedSource
    from treering.orchestration.stages.plans import STAGE

    source = CheckedSource(
        name=result.model_name,
        findings=list(plan_findings(result)),
        write=partial(write_plan_and_figures, result),
    )
    label = STAGE.report.source_label(source.name)
    verdict = make_verdict([SourceFindings(label, source.findings)], input_files=0)
    with tempfile.TemporaryDirectory(prefix="treering-plan-") as temporary:
        return build_page(verdict, [(STAGE, source)], Path(temporary), str)
