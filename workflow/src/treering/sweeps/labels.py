"""Put scenarios, candidates and curves into words. `schemas` defines these terms."""

import shlex
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treering.core.phrases import counted
from treering.core.vocabulary import DEFAULT
from treering.sweeps.schemas import CANDIDATE


def candidate_names(candidates: Sequence[Mapping[str, Any]]) -> list[str]:
    """Name each candidate by what sets it apart from the others, such as `Ring` and `Tree`.

    No two names are equal. A variant can have the name of an algorithm, so a repeat is numbered.
    """
    differing_columns = [
        column for column in CANDIDATE if len({candidate[column] for candidate in candidates}) > 1
    ]
    names = []
    uses: Counter[str] = Counter()
    for candidate in candidates:
        name = _candidate_name(candidate, differing_columns or ["algorithm"])
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return names


def _candidate_name(candidate: Mapping[str, Any], columns: Sequence[str]) -> str:
    parts = []
    for column in columns:
        value = candidate[column]
        if value not in (None, DEFAULT):
            parts.append(counted(value, "channel") if column == "channels" else value)
    return " / ".join(parts) or DEFAULT


def describe_dtype_and_mode(scenario: Mapping[str, Any]) -> str:
    """Give words such as `float32` or `float32, blocking`."""
    return ", ".join(word for word in (scenario["dtype"], scenario["mode"]) if word)


def describe_scenario(scenario: Mapping[str, Any]) -> str:
    """Give words such as `all_reduce over 16 ranks on 2 nodes (float32)`."""
    place = f"{scenario['world_size']} ranks on {counted(scenario['nodes'], 'node')}"
    return f"{scenario['collective']} over {place} ({describe_dtype_and_mode(scenario)})"


def describe_curve(curve: Mapping[str, Any]) -> str:
    """Describe the scenario, and add the candidate unless it is the default."""
    candidate = _candidate_name(curve, CANDIDATE)
    if candidate == DEFAULT:
        return describe_scenario(curve)
    return f"{describe_scenario(curve)} with {candidate}"


def describe_origin(row: Mapping[str, Any]) -> str:
    """Give words such as `imported, nccl on NVIDIA H100`."""
    return f"{row['origin']}, {row['backend']} on {row['device']}"


def describe_hosts(hosts: Iterable[str]) -> str:
    """Write hosts as Slurm does, such as `gpu[01-03,07],login1`, so that they can be pasted."""
    numbers_by_stem: dict[str, list[str]] = defaultdict(list)
    names = []
    for host in set(hosts):
        stem = host.rstrip(string.digits)
        if stem in ("", host):
            names.append(host)
        else:
            numbers_by_stem[stem].append(host.removeprefix(stem))
    for stem, numbers in numbers_by_stem.items():
        names.append(stem + numbers[0] if len(numbers) == 1 else f"{stem}[{_ranges(numbers)}]")
    return ",".join(sorted(names))


def _ranges(numbers: Iterable[str]) -> str:
    spans: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
            spans[-1].append(number)
        else:
            spans.append([number])
    return ",".join(span[0] if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def describe_slowdown(slowdown_percent: float) -> str:
    """Give words such as `25% longer` or `4.2 times as long`."""
    if slowdown_percent < 100:
        return f"{slowdown_percent:.0f}% longer"
    factor = 1 + slowdown_percent / 100
    return f"{factor:.{1 if factor < 10 else 0}f} times as long"


def lost_share_percent(slowdown_percent: float) -> float:
    """Convert a slowdown to the share of time lost: a run that takes 100% longer loses 50%."""
    return 100 * slowdown_percent / (100 + slowdown_percent)


def drain_command(hosts: Iterable[str], reason: str) -> str:
    nodes = shlex.quote(describe_hosts(hosts))
    return f"scontrol update nodename={nodes} state=drain reason={reason}"
