"""The fields of a profiler event that we read, and the repair of events that are not valid JSON."""

import json
import math
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

_ABSENT = Raw()


class Args(Struct, gc=False):
    """Raw fields stay undecoded, since most repeat and the rest are rare."""

    external_id: int = field(name="External id", default=0)
    correlation: int = -1
    dims: Raw = field(name="Input Dims", default=_ABSENT)
    types: Raw = field(name="Input type", default=_ABSENT)
    strides: Raw = field(name="Input Strides", default=_ABSENT)
    scalars: Raw = field(name="Concrete Inputs", default=_ABSENT)
    external_id_2021: int = field(name="external id", default=0)
    dims_2021: Raw = field(name="Input dims", default=_ABSENT)
    collective: str | None = field(name="Collective name", default=None)
    in_elements: int | None = field(name="In msg nelems", default=None)
    out_elements: int | None = field(name="Out msg nelems", default=None)
    dtype: Any = None
    group_size: int | None = field(name="Group size", default=None)
    group_name: str | int | None = field(name="Process Group Name", default=None)
    group_id: str | int | None = field(name="Process Group ID", default=None)
    group_ranks: str | list[int] | None = field(name="Process Group Ranks", default=None)
    rank_start: int | None = field(name="Global rank start", default=None)
    rank_stride: int | None = field(name="Global rank stride", default=None)
    rank: int | None = field(name="Rank", default=None)
    source_rank: int | None = field(name="Src Rank", default=None)
    target_rank: int | None = field(name="Dst Rank", default=None)
    sequence: int | None = field(name="Seq", default=None)


NO_ARGS = Args()


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: float = math.nan
    dur: float = math.nan
    args: Args | None = None


decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_loosely = msgspec.json.Decoder(Event, strict=False).decode

_NO_VALUE = re.compile(r'(":\s*)(?:N/A|-?nan|-?inf)?\s*(?=[,}])')
_BAD_ESCAPE = re.compile(r'\\(?!["\\/bfnrt]|u[0-9a-fA-F]{4})')
_NAME = re.compile(
    r'("name"\s*:\s*")(.*?)(?="\s*,\s*"(?:pid|tid|ts|dur|ph|cat|args|id)"\s*:)', re.DOTALL
)


def decode_one(data: bytes) -> tuple[Event | None, bool]:
    """Decode an event that the fast path refused: the event or None, and whether it was mended."""
    try:
        return _convert(json.loads(data.decode(), parse_constant=_refuse_constant))
    except ValueError:
        pass
    text = data.decode(errors="replace")
    if _BAD_ESCAPE.search(text.replace("\\\\", "")):
        text = text.replace("\\", "\\\\")  # Windows paths, of which some look like escapes.
    for repair in (str, _fill_values, _escape_name):
        text = repair(text)
        try:
            return _convert(json.loads(text, strict=False, parse_constant=lambda _: None))[0], True
        except ValueError:
            continue
    return None, False


def _refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def _fill_values(text: str) -> str:
    return _NO_VALUE.sub(r"\1null", text)


def _escape_name(text: str) -> str:
    return _NAME.sub(lambda m: m[1] + re.sub(r'(?<!\\)"', r'\\"', m[2]), text, count=1)


def _convert(fields: object) -> tuple[Event | None, bool]:
    """The event or None, and whether it lost an argument of an unexpected type."""
    if not isinstance(fields, dict):
        return None, False
    if fields.get("ph") != "X":
        return Event(), False  # Only counted.
    args = _without_nulls(fields["args"]) if isinstance(fields.get("args"), dict) else {}
    if event := _typed(fields | {"args": args}):
        return event, False
    sound = {key: value for key, value in args.items() if _typed({"args": {key: value}})}
    return _typed(fields | {"args": sound}), True


def _typed(fields: dict[str, Any]) -> Event | None:
    text = json.dumps(_without_nulls(fields), ensure_ascii=False)
    try:
        return _decode_loosely(text.encode(errors="replace"))
    except msgspec.DecodeError:
        return None


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
