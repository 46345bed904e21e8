"""Play an order of nodes on two streams: one computes, and one communicates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treering.graphs.format import GETITEM, WAIT
from treering.workloads.pricing import Priced

COMPUTE, COMMUNICATION = "compute", "communication"


@dataclass(slots=True)
class Replay:
    step_us: float = 0.0
    compute_us: float = 0.0
    communication_us: float = 0.0
    spans: list[dict[str, Any]] = field(default_factory=list)

    @property
    def exposed_communication_us(self) -> float:
        return max(0.0, self.step_us - self.compute_us)


def replay(graphs: Iterable[tuple[Sequence[str], Mapping[str, Priced]]]) -> Replay:
    """Graphs run one after another. Collectives queue up, and compute stops only at their waits."""
    result, now, link_free = Replay(), 0.0, 0.0
    for order, nodes in graphs:
        ready: dict[str, float] = {}  # When each collective's result has arrived.
        for priced in map(nodes.__getitem__, order):
            node, time_us = priced.node, priced.time_us
            arrival = max((ready.get(name, 0.0) for name in node.inputs), default=0.0)
            stream, start = COMPUTE, now
            if node.is_communication:
                stream, start = COMMUNICATION, max(now, link_free, arrival)
                link_free = ready[node.name] = start + time_us
                result.communication_us += time_us
                if node.target.startswith("c10d."):  # `dist.all_reduce` has no wait in the graph.
                    now = link_free
            elif node.target == GETITEM or (not time_us and node.target != WAIT):
                ready[node.name] = arrival
            else:
                start = max(now, arrival)
                now = start + time_us
                result.compute_us += time_us
            if time_us:
                span = {"stream": stream, "start_us": start, "duration_us": time_us}
                result.spans.append({"node": node.name, "target": node.target, **span})
    result.step_us = max(now, link_free)
    return result


def perfetto_trace(replays: Mapping[str, Replay]) -> dict[str, Any]:
    """A process for each order, with its two streams as threads."""
    events: list[dict[str, Any]] = []
    for pid, (order, own) in enumerate(replays.items(), 1):
        events.append(
            {
                "ph": "M",
                "name": "process_name",
                "pid": pid,
                "args": {"name": f"{order} order (predicted)"},
            }
        )
        tids = {COMPUTE: 2 * pid, COMMUNICATION: 2 * pid + 1}
        events += [
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": s}}
            for s, tid in tids.items()
        ]
        for span in own.spans:
            # Ends are rounded, not durations, or neighbours would overlap and be dropped.
            start, end = (
                round(span["start_us"], 3),
                round(span["start_us"] + span["duration_us"], 3),
            )
            place = {
                "pid": pid,
                "tid": tids[span["stream"]],
                "ts": start,
                "dur": round(end - start, 3),
            }
            events.append(
                {
                    "ph": "X",
                    "cat": "prediction",
                    "name": span["target"],
                    **place,
                    "args": {"node": span["node"]},
                }
            )
    return {"traceEvents": events}
