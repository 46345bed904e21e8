"""What a job's traces say, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from treering.core.notes import Finding
from treering.core.phrases import counted, duration
from treering.core.tables import groups_of, rows_of
from treering.traces.process_groups import ASSUMED
from treering.traces.schemas import CPU_TIME
from treering.traces.timeline import whole_steps

_WORTH_A_WORD = 0.02  # Of all kernel time.
_MENDS = {
    "no_shapes_us": "found an op that has no shapes; profile with record_shapes=True",
    "graph_replay_us": (
        "ran in graph replays, which hide their ops; profile once without CUDA graphs "
        '(no mode="reduce-overhead", or enforce_eager in a server)'
    ),
    "no_op_us": "was launched outside any op; {no_op_mend}",
    "no_launch_us": (
        "was launched before recording began; call torch.cuda.synchronize() before the first "
        "active step of the schedule"
    ),
}


def trace_findings(
    traces: pd.DataFrame, steps: pd.DataFrame, collectives: pd.DataFrame
) -> Iterator[Finding]:
    for kind, own in groups_of(steps, ["time_kind"]):
        whole = whole_steps(own)
        if (span := whole.span_us.sum()) > 0:
            busy = whole.compute_us.sum() + whole.overlapped_communication_us.sum()
            subject = "A step" if own.step.notna().any() else "The recording"
            clock = "CPU" if kind["time_kind"] == CPU_TIME else "device"
            yield Finding(
                "note",
                f"{subject} takes {duration(whole.span_us.median())} of {clock} time: "
                f"{busy / span:.0%} compute, {whole.exposed_communication_us.sum() / span:.0%} "
                f"exposed communication and {whole.idle_us.sum() / span:.0%} idle.",
            )
    if (total := traces.kernel_time_us.sum()) > 0:
        yield Finding(
            "note", f"{traces.linked_us.sum() / total:.0%} of kernel time found an op with shapes."
        )
        no_op_mend = (
            "register such kernels with torch.library.custom_op"
            if traces.ops.sum()
            else "include ProfilerActivity.CPU"
        )
        for column, mend in _MENDS.items():
            if (share := traces[column].sum() / total) >= _WORTH_A_WORD:
                text = mend.format(no_op_mend=no_op_mend)
                yield Finding("advice", f"{share:.0%} of kernel time {text}.")
    elif traces.ops.sum() and not traces.ops_with_shapes.sum():
        yield Finding("advice", "No op has shapes; profile with record_shapes=True.")
    transfers = collectives[collectives.collective != "barrier"]
    if unsized := int((transfers.size_bytes.isna() & transfers.launched).sum()):
        text = f"{unsized:,} of {counted(len(transfers), 'collective')} have no size in the trace"
        yield Finding(
            "advice", f"{text}; profile with record_shapes=True, or PyTorch 2.3 or later."
        )
    if assumed := int((collectives.group_source == ASSUMED).sum()):
        text = f"{counted(assumed, 'collective')} name no group"
        yield Finding("note", f"{text}, so the only one that the trace suggests is assumed.")


def wait_findings(
    traces: pd.DataFrame, instances: pd.DataFrame, waits: pd.DataFrame
) -> Iterator[Finding]:
    world_size, ranks = max(traces.world_size.dropna(), default=0), traces["rank"].nunique()
    if unranked := int((traces["rank"].isna() & (traces.collectives > 0)).sum()):
        yield Finding(
            "warning",
            f"The rank is missing from {counted(unranked, 'trace')} (no distributedInfo), so "
            "collectives there are not paired, and their times include waiting.",
        )
    if ranks < world_size and traces.collectives.sum():
        yield Finding(
            "note",
            f"The traces cover {ranks} of {world_size} ranks, so collective times include waiting "
            "for the others and are upper bounds.",
        )
    if instances.empty or not (total := waits.wait_us.sum()):
        return
    share = total / (total + waits.transfer_us.sum())
    culprit = max(rows_of(waits), key=lambda row: row["caused_wait_us"])
    caused = culprit["caused_wait_us"] / total
    text = (
        f"Over {counted(len(instances), 'matched collective')}, {share:.0%} of the time is waiting."
    )
    # With two ranks, one of them always causes at least half.
    if caused >= min(0.75, 2 / len(waits)):
        yield Finding(
            "warning" if share >= 0.5 else "note",
            f"{text} The others wait for rank {culprit['rank']}: it arrives last "
            f"{counted(culprit['times_last'], 'time')} and causes {caused:.0%} of all waiting.",
        )
    else:
        yield Finding("note", f"{text} No single rank is to blame.")
