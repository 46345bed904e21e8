"""Turn predicted steps into Chrome's trace format, which Perfetto opens."""

from collections.abc import Mapping
from typing import Any

from treering.workloads.orders import Order
from treering.workloads.replay import Replay, Span, Stream

_DECIMALS = 3  # Times are in microseconds, and Perfetto resolves nanoseconds.


def perfetto_trace(replays: Mapping[Order, Replay]) -> dict[str, Any]:
    """Show each order as a process, with its two streams as threads."""
    events = []
    for pid, (order, replay) in enumerate(replays.items(), start=1):
        thread_ids = {Stream.COMPUTE: 2 * pid, Stream.COMMUNICATION: 2 * pid + 1}
        events.append(_name_event("process_name", f"{order} order (predicted)", pid=pid))
        for stream, tid in thread_ids.items():
            events.append(_name_event("thread_name", stream, pid=pid, tid=tid))
        for span in replay.spans:
            events.append(_span_event(span, pid, thread_ids[span.stream]))
    return {"traceEvents": events}


def _name_event(kind: str, name: str, **ids: int) -> dict[str, Any]:
    return {"ph": "M", "name": kind, **ids, "args": {"name": name}}


def _span_event(span: Span, pid: int, tid: int) -> dict[str, Any]:
    # Round the end, not the duration. Otherwise neighbours overlap, and Perfetto drops them.
    start_us = round(span.start_us, _DECIMALS)
    end_us = round(span.start_us + span.duration_us, _DECIMALS)
    return {
        "ph": "X",
        "cat": "prediction",
        "name": span.target,
        "pid": pid,
        "tid": tid,
        "ts": start_us,
        "dur": round(end_us - start_us, _DECIMALS),
        "args": {"node": span.node},
    }
