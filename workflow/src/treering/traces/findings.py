"""Draw conclusions from a job's traces: where its time goes, and what the traces lack."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import pandas as pd

from treering.core.findings import Finding, Level
from treering.core.phrases import counted, duration
from treering.core.tables import groups_of, rows_of
from treering.ops.collectives import BARRIER
from treering.traces.process_groups import GroupSource
from treering.traces.schemas import TimeKind
from treering.traces.timeline import whole_steps

# These four are not tuned. Lower values give more advice and more warnings of late ranks.
_MIN_UNLINKED_SHARE = 0.02  # Of all kernel time. Less is not worth profiling again for.
_LATE_RANK_FACTOR = 2  # A rank is late if it causes this many times its even share of the waiting,
_LATE_RANK_SHARE = 0.75  # or this share of it. Of two ranks, one always causes half.
_SERIOUS_WAIT_SHARE = 0.5  # Of the time in collectives.

_RECORD_SHAPES = "Profile with record_shapes=True."


class TraceCode(StrEnum):
    LATE_RANK = "late_rank"
    SLIGHTLY_LATE_RANK = "slightly_late_rank"
    NO_LATE_RANK = "no_late_rank"
    TRACE_WITHOUT_RANK = "trace_without_rank"
    RANKS_WITHOUT_TRACE = "ranks_without_trace"
    STEP_BREAKDOWN = "step_breakdown"
    LINKED_KERNEL_TIME = "linked_kernel_time"
    OPS_WITHOUT_SHAPES = "ops_without_shapes"
    KERNELS_IN_GRAPH_REPLAYS = "kernels_in_graph_replays"
    KERNELS_WITHOUT_OP = "kernels_without_op"
    KERNELS_BEFORE_RECORDING = "kernels_before_recording"
    COLLECTIVES_WITHOUT_SIZE = "collectives_without_size"
    ASSUMED_PROCESS_GROUP = "assumed_process_group"


class _UnlinkedTime(NamedTuple):
    """One reason why kernels are not tied to an op with shapes."""

    code: TraceCode
    column: str  # Of the traces table.
    cause: str  # Completes "5% of kernel time ...".
    action: str


def trace_findings(
    *,
    traces: pd.DataFrame,
    steps: pd.DataFrame,
    collectives: pd.DataFrame,
    instances: pd.DataFrame,
    waits: pd.DataFrame,
) -> list[Finding]:
    """List all findings about one job, from the tables of these names."""
    return [
        *_missing_ranks(traces),
        *_waiting(instances, waits),
        *_step_breakdown(steps),
        *_unlinked_kernels(traces),
        *_incomplete_collectives(collectives),
    ]


def _files(table: pd.DataFrame) -> list[str]:
    return list(table.trace.unique())


def _missing_ranks(traces: pd.DataFrame) -> Iterator[Finding]:
    without_rank = traces[traces["rank"].isna() & (traces.collectives > 0)]
    if len(without_rank):
        yield Finding(
            code=TraceCode.TRACE_WITHOUT_RANK,
            level=Level.WARNING,
            message=(
                f"The rank is missing from {counted(len(without_rank), 'trace')} (no "
                "distributedInfo). Collectives there cannot be matched with those of other ranks, "
                "so their times include waiting."
            ),
            action="Call torch.distributed.init_process_group before the profiler starts.",
            files=_files(without_rank),
        )
    world_size = max(traces.world_size.dropna(), default=0)
    traced_ranks = traces["rank"].nunique()
    if traced_ranks < world_size and traces.collectives.sum():
        yield Finding(
            code=TraceCode.RANKS_WITHOUT_TRACE,
            level=Level.NOTE,
            message=(
                f"The traces cover {traced_ranks} of {world_size} ranks. Collective times may "
                "include waiting for the other ranks, so they are upper bounds."
            ),
            action="To separate transfer from waiting, profile every rank.",
        )


def _waiting(instances: pd.DataFrame, waits: pd.DataFrame) -> Iterator[Finding]:
    """Say how much of the time in collectives is waiting, and whether one rank causes it."""
    wait_us = waits.wait_us.sum()
    if instances.empty or not wait_us:
        return
    wait_share = float(wait_us / (wait_us + waits.transfer_us.sum()))
    summary = (
        f"In {counted(len(instances), 'matched collective')}, "
        f"{wait_share:.0%} of the time is spent waiting for other ranks."
    )
    latest = max(rows_of(waits), key=lambda row: row["caused_wait_us"])
    caused_share = latest["caused_wait_us"] / wait_us
    if caused_share < min(_LATE_RANK_SHARE, _LATE_RANK_FACTOR / len(waits)):
        yield Finding(
            code=TraceCode.NO_LATE_RANK,
            level=Level.NOTE,
            message=f"{summary} No single rank is the main cause.",
            cost_percent=100 * wait_share,
        )
        return
    rank = latest["rank"]
    is_serious = wait_share >= _SERIOUS_WAIT_SHARE
    yield Finding(
        code=TraceCode.LATE_RANK if is_serious else TraceCode.SLIGHTLY_LATE_RANK,
        level=Level.WARNING if is_serious else Level.NOTE,
        message=(
            f"The other ranks wait for rank {rank}: it arrives last "
            f"{counted(latest['times_last'], 'time')} and causes {caused_share:.0%} of all "
            f"waiting. {summary}"
        ),
        action=(
            f"Compare rank {rank} with the others in steps.csv. More compute points to uneven "
            "work or a slow device. More idle time points to its CPU or its data loading."
        ),
        ranks=[rank],
        cost_percent=100 * wait_share,
    )


def _step_breakdown(steps: pd.DataFrame) -> Iterator[Finding]:
    for key, same_time_kind in groups_of(steps, ["time_kind"]):
        whole = whole_steps(same_time_kind)
        span_us = whole.span_us.sum()
        if span_us <= 0:
            continue
        compute_share = (whole.compute_us.sum() + whole.overlapped_communication_us.sum()) / span_us
        exposed_share = whole.exposed_communication_us.sum() / span_us
        idle_share = whole.idle_us.sum() / span_us
        subject = "A step" if whole.step.notna().any() else "The recording"
        processor = "CPU" if key["time_kind"] == TimeKind.CPU else "device"
        yield Finding(
            code=TraceCode.STEP_BREAKDOWN,
            level=Level.NOTE,
            message=(
                f"{subject} takes {duration(whole.span_us.median())} of {processor} time: "
                f"{compute_share:.0%} compute, {exposed_share:.0%} communication that does not "
                f"overlap with compute, and {idle_share:.0%} idle."
            ),
        )


def _unlinked_kernels(traces: pd.DataFrame) -> Iterator[Finding]:
    """Say how much kernel time is tied to an op with shapes, and how to get the rest."""
    has_ops = bool(traces.ops.sum())
    kernel_time_us = traces.kernel_time_us.sum()
    if kernel_time_us <= 0:
        if has_ops and not traces.ops_with_shapes.sum():
            yield Finding(
                code=TraceCode.OPS_WITHOUT_SHAPES,
                level=Level.ADVICE,
                message="No op in the traces has input shapes.",
                action=_RECORD_SHAPES,
                files=_files(traces),
            )
        return
    linked_share = traces.linked_us.sum() / kernel_time_us
    yield Finding(
        code=TraceCode.LINKED_KERNEL_TIME,
        level=Level.NOTE,
        message=f"{linked_share:.0%} of kernel time belongs to ops whose input shapes are known.",
    )
    for unlinked in _kinds_of_unlinked_time(has_ops=has_ops):
        time_us = traces[unlinked.column]
        share = time_us.sum() / kernel_time_us
        if share >= _MIN_UNLINKED_SHARE:
            yield Finding(
                code=unlinked.code,
                level=Level.ADVICE,
                message=f"{share:.0%} of kernel time {unlinked.cause}.",
                action=unlinked.action,
                files=_files(traces[time_us > 0]),
            )


def _kinds_of_unlinked_time(*, has_ops: bool) -> list[_UnlinkedTime]:
    if has_ops:
        no_op_action = "Register these kernels as ops with torch.library.custom_op."
    else:
        no_op_action = "Add ProfilerActivity.CPU to the profiler's activities."
    return [
        _UnlinkedTime(
            TraceCode.OPS_WITHOUT_SHAPES,
            "no_shapes_us",
            "belongs to ops whose input shapes were not recorded",
            _RECORD_SHAPES,
        ),
        _UnlinkedTime(
            TraceCode.KERNELS_IN_GRAPH_REPLAYS,
            "graph_replay_us",
            "is in replays of CUDA graphs, which hide the ops",
            'Profile once without CUDA graphs: leave out mode="reduce-overhead" in '
            "torch.compile, or set enforce_eager in an inference server.",
        ),
        _UnlinkedTime(
            TraceCode.KERNELS_WITHOUT_OP,
            "no_op_us",
            "is in kernels that were launched outside any recorded op",
            no_op_action,
        ),
        _UnlinkedTime(
            TraceCode.KERNELS_BEFORE_RECORDING,
            "no_launch_us",
            "is in kernels that were launched before the recording began",
            "Call torch.cuda.synchronize() before the first active step of the profiler.",
        ),
    ]


def _incomplete_collectives(collectives: pd.DataFrame) -> Iterator[Finding]:
    transfers = collectives[collectives.collective != BARRIER]
    without_size = transfers[transfers.size_bytes.isna() & transfers.launched]
    if len(without_size):
        yield Finding(
            code=TraceCode.COLLECTIVES_WITHOUT_SIZE,
            level=Level.ADVICE,
            message=(
                f"The traces give no size for {len(without_size):,} of "
                f"{counted(len(transfers), 'collective')}."
            ),
            action="Profile with record_shapes=True, or use PyTorch 2.3 or later.",
            files=_files(without_size),
        )
    assumed = collectives[collectives.group_source == GroupSource.ASSUMED]
    if len(assumed):
        yield Finding(
            code=TraceCode.ASSUMED_PROCESS_GROUP,
            level=Level.NOTE,
            message=(
                f"The traces name no process group for {counted(len(assumed), 'collective')}. "
                "Each trace points to only one group, so that group is assumed."
            ),
            files=_files(assumed),
        )
