"""What a plan says."""

from collections.abc import Iterator
from enum import StrEnum

from treering.core.findings import Finding, Level
from treering.core.phrases import counted
from treering.plans.planning import PlanResult
from treering.plans.search import Candidate
from treering.plans.wording import describe_layout, gibibytes, step_time, why_too_large

# Predicted memory is often off by a tenth.
_SAFE_MEMORY_SHARE = 0.9


class PlansCode(StrEnum):
    BEST_LAYOUT = "best_layout"
    TIGHT_MEMORY = "tight_memory"
    NO_LAYOUT_FITS = "no_layout_fits"


def plan_findings(result: PlanResult) -> Iterator[Finding]:
    best = result.ranking.best
    if best is None:
        yield nothing_fits(result)
        return
    yield _best_layout(result, best)
    if finding := tight_memory(result, best):
        yield finding


def _best_layout(result: PlanResult, best: Candidate) -> Finding:
    estimate = best.estimate
    close = sum(map(result.is_too_close, result.ranking.candidates))
    ties = f"{counted(close, 'other layout')} cannot be told apart from it."
    return Finding(
        code=PlansCode.BEST_LAYOUT,
        level=Level.ADVICE,
        message=(
            f"Predicted for {result.model_name} on {result.hardware_name}: "
            f"the best layout is {describe_layout(best.run)}. A step takes {step_time(estimate)}, "
            f"at {estimate.mfu:.0%} MFU, in {gibibytes(estimate.peak_memory_bytes)}."
        ),
        details=[ties] if close else [],
        action="Run it with the flags in plan.txt. Then add its time to `measured`.",
    )


def tight_memory(result: PlanResult, best: Candidate) -> Finding | None:
    if result.usable_bytes is None:
        return None
    safe_bytes = result.usable_bytes * _SAFE_MEMORY_SHARE
    if best.estimate.peak_memory_bytes <= safe_bytes:
        return None
    candidates = result.ranking.candidates
    safe = next((one for one in candidates if one.estimate.peak_memory_bytes <= safe_bytes), None)
    action = "If it runs out of memory, use more GPUs."
    if safe:
        slower = safe.estimate.step_s / best.estimate.step_s - 1
        action = (
            f"If it runs out of memory, use {describe_layout(safe.run)}: "
            f"{gibibytes(safe.estimate.peak_memory_bytes)}, and {slower:.1%} slower."
        )
    return Finding(
        code=PlansCode.TIGHT_MEMORY,
        level=Level.NOTE,
        message=(
            f"The best layout is predicted to need {gibibytes(best.estimate.peak_memory_bytes)} "
            f"of the {gibibytes(result.usable_bytes)} that can be used. It may need a tenth more."
        ),
        action=action,
    )


def nothing_fits(result: PlanResult) -> Finding:
    leanest = result.ranking.candidates[0]
    more = [gpus for gpus, _ in result.scaling if gpus > result.plan.gpus]
    return Finding(
        code=PlansCode.NO_LAYOUT_FITS,
        level=Level.WARNING,
        message=(
            f"No layout of {result.model_name} is predicted to fit on "
            f"{result.hardware_name}, "
            f"with {gibibytes(result.usable_bytes or 0)} each. "
            f"The leanest ({describe_layout(leanest.run)}) {why_too_large(leanest)}."
        ),
        action=f"It fits on {more[0]:,} GPUs." if more else "Use more GPUs, or shorter sequences.",
    )
