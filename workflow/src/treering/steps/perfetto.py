"""Turn simulated steps into Chrome's trace format, which Perfetto opens."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from treering.steps.engine import RankTimeline, Span

_DECIMALS = 3  # Times are in microseconds, and Perfetto resolves nanoseconds.


def perfetto_trace(timelines: Mapping[str, RankTimeline]) -> dict[str, Any]:
    """Show each timeline as a process of the given name, with its streams as threads."""
    events = []
    thread_ids = count(1)
    for pid, (name, timeline) in enumerate(timelines.items(), start=1):
        events.append(_name_event("process_name", name, pid=pid))
        spans = [span for span in timeline.spans if span.task.stream]
        threads = {}
        for span in spans:
            stream = str(span.task.stream)
            if stream not in threads:
                threads[stream] = next(thread_ids)
                events.append(_name_event("thread_name", stream, pid=pid, tid=threads[stream]))
            events.append(_span_event(span, pid, threads[stream]))
    return {"traceEvents": events}


def _name_event(kind: str, name: str, **ids: int) -> dict[str, Any]:
    return {"ph": "M", "name": kind, **ids, "args": {"name": name}}


def _span_event(span: Span, pid: int, tid: int) -> dict[str, Any]:
    # Round the end, not the duration. Otherwise neighbours overlap, and Perfetto drops them.
    start_us = round(span.start_us, _DECIMALS)
    end_us = round(span.end_us, _DECIMALS)
    return {
        "ph": "X",
        "cat": "prediction",
        "name": span.task.name,
        "pid": pid,
        "tid": tid,
        "ts": start_us,
        "dur": round(end_us - start_us, _DECIMALS),
    }
