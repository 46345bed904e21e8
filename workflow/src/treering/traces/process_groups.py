"""Which ranks took part in a collective, as far as the trace tells."""

import json
import re
from typing import Any, NamedTuple

from treering.core.groups import format_group
from treering.traces.events import Args

NAMED = "named"
DEDUCED = "deduced"
ASSUMED = "assumed"


class Group(NamedTuple):
    group: str | None
    group_size: int | None
    group_name: str | None
    group_source: str | None


class ProcessGroups:
    """What `distributedInfo` says."""

    def __init__(self, info: Any) -> None:
        info = info if isinstance(info, dict) else {}
        self.rank = _natural(info.get("rank"))
        self.world_size = _natural(info.get("world_size"))
        self.backend = str(info["backend"]) if "backend" in info else None
        self._by_name: dict[str, tuple[str, int]] = {}
        self._by_id: dict[str, str] = {}
        self._memo: dict[tuple[object, ...], Group] = {}
        config = info.get("pg_config") or []
        if isinstance(config, dict):
            config = [{"pg_name": k, **v} for k, v in config.items() if isinstance(v, dict)]
        for entry in config if isinstance(config, list) else []:
            if isinstance(entry, dict):
                self._add(entry)
        self._is_whole = bool(self._by_name) and len(self._by_name) == info.get("pg_count")

    def _add(self, entry: dict[str, Any]) -> None:
        name, size = str(entry.get("pg_name")), _natural(entry.get("pg_size"))
        ranks = expand_ranks(entry.get("ranks"), size) or self._world_if(size)
        if ranks:
            self._by_name[name] = (format_group(ranks), len(ranks))
            self._by_id[str(entry.get("uid"))] = name

    def _world_if(self, size: int | None) -> list[int] | None:
        return list(range(size)) if size and size == self.world_size else None

    def by_name(self, name: str) -> Group | None:
        return Group(*self._by_name[name], name, NAMED) if name in self._by_name else None

    def from_args(self, args: Args) -> Group:
        facts = (args.group_name, args.group_id, args.group_size, args.rank_start, args.rank_stride)
        key = (*facts, str(args.group_ranks))
        if key not in self._memo:
            self._memo[key] = self._from_args(args)
        return self._memo[key]

    def _from_args(self, args: Args) -> Group:
        name = None if args.group_name is None else str(args.group_name)
        if name is None and args.group_id is not None:
            name = self._by_id.get(str(args.group_id), str(args.group_id))
        size, start, stride = _natural(args.group_size) or None, args.rank_start, args.rank_stride
        if name and (group := self.by_name(name)) and size in (None, group.group_size):
            return group
        ranks: list[int] | None
        if size and start is not None and start >= 0 and stride and stride > 0:
            ranks = list(range(start, start + size * stride, stride))
        else:
            ranks = expand_ranks(args.group_ranks, size) or self._world_if(size)
        if ranks:
            return Group(format_group(ranks), len(ranks), name, NAMED)
        return Group(None, size, name, None)

    def guess(self, size: int | None, *, subgroups_seen: bool, runs_alone: bool) -> Group:
        """For a collective that names no group. `size` comes from the ratio of its buffers.

        `runs_alone`: the backend leaves events even for a group of one, as gloo does.
        """
        world = self.world_size
        alone = runs_alone and any(members == 1 for _, members in self._by_name.values())
        if world and (size == world or (size is None and world == 2 and not alone)):
            return Group(format_group(range(world)), world, None, DEDUCED)
        options = {g for g in self._by_name.values() if g[1] > 1 and size in (None, g[1])}
        is_sure = self._is_whole and bool(size or not alone)
        if len(options) == 1 and (is_sure or size or not subgroups_seen):
            return Group(*options.pop(), None, DEDUCED if is_sure else ASSUMED)
        if world and size is None and not options and not subgroups_seen:
            return Group(format_group(range(world)), world, None, ASSUMED)
        return Group(None, size, None, None)


_LARGEST_WORLD = 1 << 24


def _natural(value: Any) -> int | None:
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and int(text) < _LARGEST_WORLD else None


def expand_ranks(ranks: Any, size: int | None) -> list[int] | None:
    """Above 30 members the profiler prints the first 29, an ellipsis and the last one."""
    text = ranks if isinstance(ranks, str) else json.dumps(ranks)
    head, ellipsis, tail = text.partition("...")
    shown = [int(number) for number in re.findall(r"\d{1,8}", head)]
    if not ellipsis:
        return shown if shown and size in (None, len(shown)) else None
    if len(shown) < 2 or size is None or shown[1] <= shown[0]:
        return None
    stride = shown[1] - shown[0]
    whole = list(range(shown[0], shown[0] + size * stride, stride))
    last = [int(number) for number in re.findall(r"\d{1,8}", tail)]
    return whole if whole[: len(shown)] == shown and last == whole[-1:] else None
