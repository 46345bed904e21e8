"""Host names in the config, which may use Slurm's ranges, as in `node[01-04,07]`."""

import math
import re
from enum import StrEnum
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator

# Names go onto the command lines of launchers and schedulers, so none may look like a flag.
_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_SEPARATOR = re.compile(r"[,\s]+(?![^\[\]]*\])")  # Commas and spaces that are not in brackets.
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"(?P<first>\d+)(?:-(?P<last>\d+))?", re.ASCII)
_MAX_HOSTS = 65536  # The most that Slurm takes in one range. A longer one is a typing error.


class RunOn(StrEnum):
    """The sets of hosts on which a sweep runs."""

    EACH_HOST = "each_host"
    ALL_PAIRS = "all_pairs"
    DISJOINT_PAIRS = "disjoint_pairs"
    ALL_HOSTS = "all_hosts"


def expand_hosts(text: str) -> list[str]:
    """List the names in text such as `login,node[01-04]`. Raises ValueError for other text."""
    hosts = []
    for pattern in filter(None, _SEPARATOR.split(text)):
        # Splitting gives plain text at the even positions, and ranges at the odd ones.
        parts = _BRACKETS.split(pattern)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        if math.prod(map(len, choices)) > _MAX_HOSTS:
            raise ValueError(f"{pattern} names more than {_MAX_HOSTS:,} hosts")
        for chosen in product(*choices):
            host = "".join(chosen)
            if not _HOST_NAME.fullmatch(host):
                raise ValueError(f"{pattern!r} is not a host name or a range such as node[01-04]")
            hosts.append(host)
    return hosts


def _numbers(ranges: str) -> list[str]:
    """List the numbers in text such as `08-10,12`, with their leading zeros."""
    numbers = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text.strip())
        if not match:
            raise ValueError(f"[{ranges}] is not a range of numbers such as [01-04,07]")
        first = int(match["first"])
        last = int(match["last"] or first)
        if last < first:
            raise ValueError(f"the range {text} ends before it starts")
        if last - first >= _MAX_HOSTS:
            raise ValueError(f"the range {text} names more than {_MAX_HOSTS:,} hosts")
        width = len(match["first"])
        numbers += [f"{number:0{width}}" for number in range(first, last + 1)]
    return numbers


def _parse_hosts(value: Any) -> list[str]:
    hosts = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(item, str):  # YAML reads 010 as the number 8.
            raise ValueError(f"expected a host name, got {item!r}; put the name in quotes")
        hosts += expand_hosts(item)
    if not hosts:
        raise ValueError("the list is empty; name at least one host, or leave the key out")
    return list(dict.fromkeys(hosts))


Hosts = Annotated[list[str], BeforeValidator(_parse_hosts, json_schema_input_type=str | list[str])]
