"""The codes of a workload's findings."""

from enum import StrEnum


class WorkloadCode(StrEnum):
    """docs/workloads.md lists the level and meaning of each."""

    SPMD_PASSED = "spmd_passed"
    SPMD_FAILED = "spmd_failed"
    GOOD_COVERAGE = "good_coverage"
    LOW_COVERAGE = "low_coverage"
    COVERAGE_BELOW_MINIMUM = "coverage_below_minimum"
    CLOSE_TO_REAL_STEP = "close_to_real_step"
    FAR_FROM_REAL_STEP = "far_from_real_step"
    UNPRICED_CALLS = "unpriced_calls"
    LARGEST_GAP = "largest_gap"
    GAPS_NOT_FILLED = "gaps_not_filled"
    SCHEDULING_HELPS = "scheduling_helps"
    SCHEDULING_GAINS_LITTLE = "scheduling_gains_little"
    NOTHING_TO_SCHEDULE = "nothing_to_schedule"
    SCHEDULER_MISSING = "scheduler_missing"
    SEVERAL_GRAPHS = "several_graphs"
    RECOMPILED_GRAPHS = "recompiled_graphs"
    MINIMUMS_NOT_CHECKED = "minimums_not_checked"
    PREDICTED_STEP = "predicted_step"
    PREDICTION_NOT_TRUSTED = "prediction_not_trusted"
    PEAK_MEMORY = "peak_memory"
    OUT_OF_MEMORY = "out_of_memory"
    SEVERAL_STAGES = "several_stages"
    STAGES_INCOMPLETE = "stages_incomplete"
