"""The coverage metrics M1 to M6, after Ascend's msmodeling. docs/workloads.md defines them."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

HIT, ZERO_COST, ACCEPTED_MISS, PARTIAL, MISS = (
    "hit",
    "zero_cost",
    "accepted_miss",
    "partial",
    "miss",
)
_FREE = (ZERO_COST, ACCEPTED_MISS)
_COVERED = (HIT, *_FREE)
RATES = {
    "m1": "m1_raw_op_count_hr",
    "m2": "m2_fused_op_hr",
    "m3": "m3_fused_op_hr_no_zc",
    "m4": "m4_per_shape_hr",
    "m5": "m5_simulated_latency_coverage",
}


def coverage_report(
    records: Iterable[Mapping[str, Any]], fused_groups: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """M1 to M5 of a list of operator calls, and the calls that were missed.

    A record has func_name, outcome (hit, zero_cost, accepted_miss, partial or miss), shapes,
    analytic_latency_s and miss_reason. `fused_groups` maps a group's name to name prefixes.
    """
    calls = [_checked(index, record) for index, record in enumerate(records)]
    owners = {
        prefix.removeprefix("torch.ops."): group
        for group, prefixes in sorted((fused_groups or {}).items())
        for prefix in ([prefixes] if isinstance(prefixes, str) else prefixes)
    }
    unit_of: dict[str, tuple[bool, str]] = {}
    units: dict[tuple[bool, str], set[str]] = defaultdict(set)
    pairs: dict[tuple[str, tuple[tuple[int, ...], ...]], set[str]] = defaultdict(set)
    for call in calls:
        name = call["func_name"]
        if name not in unit_of:
            prefix = longest_prefix(name, owners)
            unit_of[name] = (False, name) if prefix is None else (True, owners[prefix])
        units[unit_of[name]].add(call["outcome"])
        if call["outcome"] not in _FREE:
            pairs[name, call["shapes"]].add(call["outcome"])
    covered = [call for call in calls if call["outcome"] in _COVERED]
    working = [outcomes for outcomes in units.values() if not outcomes.issubset(_FREE)]
    unit_hits, working_hits = (
        sum(own.issubset(_COVERED) for own in each) for each in (units.values(), working)
    )
    failed = sorted(pair for pair, outcomes in pairs.items() if not outcomes.issubset(_COVERED))
    hit_s, total_s = (
        math.fsum(call["analytic_latency_s"] for call in each) for each in (covered, calls)
    )
    return {
        "m1": {
            "m1_hit": len(covered),
            "m1_miss": len(calls) - len(covered),
            "m1_total": len(calls),
            RATES["m1"]: _rate(len(covered), len(calls)),
        },
        "m2": {
            "m2_fused_hit": unit_hits,
            "m2_fused_total": len(units),
            RATES["m2"]: _rate(unit_hits, len(units)),
        },
        "m3": {
            "m3_fused_hit_no_zc": working_hits,
            "m3_fused_total_no_zc": len(working),
            RATES["m3"]: _rate(working_hits, len(working)),
        },
        "m4": {
            "m4_hit_shapes": len(pairs) - len(failed),
            "m4_total_shapes": len(pairs),
            RATES["m4"]: _rate(len(pairs) - len(failed), len(pairs)),
            "m4_miss_shape_list": [
                {"func_name": name, "shape": list(map(list, shapes))} for name, shapes in failed
            ],
        },
        "m5": {
            "m5_hit_latency_sum_s": hit_s,
            "m5_total_latency_sum_s": total_s,
            RATES["m5"]: _rate(hit_s, total_s),
        },
        "misses": [
            {
                "func_name": call["func_name"],
                "reason": call["miss_reason"],
                "tc_shapes": list(map(list, call["shapes"])),
                "analytic_latency_s": call["analytic_latency_s"],
            }
            for call in calls
            if call["outcome"] not in _COVERED
        ],
    }


def longest_prefix(name: str, prefixes: Iterable[str]) -> str | None:
    return max((prefix for prefix in prefixes if name.startswith(prefix)), key=len, default=None)


def _rate(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _checked(index: int, record: Mapping[str, Any]) -> dict[str, Any]:
    if missing := [
        key for key in ("func_name", "outcome", "shapes", "analytic_latency_s") if key not in record
    ]:
        raise ValueError(f"record {index} lacks {', '.join(missing)}")
    if record["outcome"] not in (*_COVERED, PARTIAL, MISS):
        raise ValueError(f"record {index} has the unknown outcome {record['outcome']!r}")
    name, latency = record["func_name"], record["analytic_latency_s"]
    if not isinstance(name, str):
        raise ValueError(f"record {index} has the func_name {name!r}")
    if not (isinstance(latency, Real) and 0 <= float(latency) < math.inf):
        raise ValueError(f"record {index} has the latency {latency!r}")
    try:
        shapes = tuple(tuple(map(operator.index, shape)) for shape in record["shapes"])
    except TypeError:
        text = f"record {index} has the shapes {record['shapes']!r}, not lists of integers"
        raise ValueError(text) from None
    reason = record.get("miss_reason")
    return {
        "func_name": name.removeprefix("torch.ops."),
        "outcome": record["outcome"],
        "shapes": shapes,
        "analytic_latency_s": float(latency),
        # pandas gives NaN for a null.
        "miss_reason": reason if isinstance(reason, str) and reason else "unknown",
    }


def end_to_end_ratio(
    predicted_us: float, compute_us: float, communication_us: float, *, workload: str, trace: str
) -> dict[str, Any]:
    """M6: what measurements predict for one step, over the sum of its real kernels."""
    return {
        "m6_ratio": _rate(predicted_us, compute_us + communication_us),
        "empirical_hit_us": round(predicted_us, 2),
        "real_per_fwd_us": round(compute_us + communication_us, 2),
        "selected_fwd_compute_us": round(compute_us, 2),
        "selected_fwd_hcom_us": round(communication_us, 2),
        "tc_trace": workload,
        "prof_trace": trace,
        "source_filter": ["INTERPOLATED", "MEASURED"],
    }
