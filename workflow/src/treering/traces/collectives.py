"""Build the collectives table of one trace: a row for each collective that this rank ran."""

from typing import Any, NamedTuple

import numpy as np

from treering.traces.calls import Backend, Call, FoundCall
from treering.traces.columns import Flags
from treering.traces.device_calls import find_device_calls
from treering.traces.gloo_calls import GroupMark, find_gloo_calls
from treering.traces.link import NO_STEP, LinkedEvents
from treering.traces.process_groups import Group, ProcessGroups
from treering.traces.schemas import TimeKind


class Collectives(NamedTuple):
    table_rows: list[dict[str, Any]]  # In order of start, without `trace` and `rank`.
    is_communication: Flags  # For each row of the scan.


def find_collectives(
    linked: LinkedEvents, groups: ProcessGroups, group_marks: list[GroupMark], base_time_ns: int
) -> Collectives:
    """Find the collectives of all backends. `base_time_ns` is what the trace's times count from."""
    found_calls = [
        *find_device_calls(linked, groups),
        *find_gloo_calls(linked, groups, group_marks, base_time_ns),
    ]
    found_calls.sort(key=lambda found: linked.start_ns[found.row])
    subgroups_seen = any(_ran_in_subgroup(found.call, groups.world_size) for found in found_calls)

    table_rows = []
    is_communication = np.zeros(len(linked.role), bool)
    for found in found_calls:
        group = found.call.group or groups.guess(
            found.call.implied_group_size,
            subgroups_seen=subgroups_seen,
            traces_lone_ranks=found.backend == Backend.GLOO,
        )
        table_rows.append(_table_row(linked, found, group, base_time_ns))
        is_communication[found.row] = True
    return Collectives(table_rows, is_communication)


def _ran_in_subgroup(call: Call, world_size: int | None) -> bool:
    stated_size = call.group.size if call.group else None
    size = stated_size or call.implied_group_size
    return size is not None and size != world_size


def _table_row(
    linked: LinkedEvents, found: FoundCall, group: Group, base_time_ns: int
) -> dict[str, Any]:
    row, issuer, backend, call = found
    kept = linked.scan.kept
    is_on_cpu = backend == Backend.GLOO
    step = int(linked.step[issuer])
    return {
        "collective": call.collective,
        "size_bytes": call.size_bytes(group.size),
        "duration_us": float(kept["duration_us"][row]),
        "event": int(kept["event"][row]),
        "step": None if step == NO_STEP else step,
        "start_ns": base_time_ns + int(linked.start_ns[row]),
        "issued_ns": base_time_ns + int(linked.start_ns[issuer]),
        "time_kind": TimeKind.CPU if is_on_cpu else TimeKind.DEVICE,
        "backend": backend,
        "dtype": call.dtype,
        "in_bytes": call.in_bytes,
        "out_bytes": call.out_bytes,
        "group": group.ranks,
        "group_size": group.size,
        "group_name": group.name,
        "group_source": group.source,
        "direction": call.direction,
        "peer": call.peer_in_world(group),
        "sequence": call.sequence,
        "coalesced": call.coalesced,
        # A kernel that was queued before the recording began has no issuer but itself.
        "launched": is_on_cpu or issuer != row,
        "described_by": call.described_by,
    }
