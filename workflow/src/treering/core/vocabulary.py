"""One spelling for each collective, algorithm, protocol and dtype, and the others accepted."""

import difflib
import re
from collections.abc import Iterable, Mapping

DEFAULT = "default"  # The algorithm or protocol was left to the backend.

COLLECTIVES = (
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "broadcast",
    "reduce",
    "send_recv",
    "gather",
    "scatter",
    "all_to_allv",
    "hypercube",
)
# In the order of the numbers that NCCL prints for them.
ALGORITHMS = ("Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT")
PROTOCOLS = ("LL", "LL128", "Simple")

DTYPE_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
    "float8_e5m2fnuz": 1,
    "float8_e8m0fnu": 1,
    "float4_e2m1fn_x2": 1,
    "int64": 8,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint64": 8,
    "uint32": 4,
    "uint16": 2,
    "uint8": 1,
    "bool": 1,
    "complex64": 8,
    "complex128": 16,
}
_DTYPE_ALIASES = {
    "float64": ("double", "fp64"),
    "float32": ("float", "fp32"),
    "float16": ("half", "fp16"),
    "bfloat16": ("bf16",),
    "float8_e4m3fn": ("f8e4m3", "fp8_e4m3"),
    "float8_e5m2": ("f8e5m2", "fp8_e5m2"),
    "int64": ("long", "long int", "long long", "long long int", "__int64"),
    "int32": ("int",),
    "int16": ("short", "short int"),
    "int8": ("char", "signed char"),
    "uint64": ("unsigned long", "long unsigned int"),
    "uint32": ("unsigned int",),
    "uint16": ("unsigned short", "short unsigned int"),
    "uint8": ("byte", "unsigned char"),
    "complex64": ("complex<float>", "ComplexFloat"),
    "complex128": ("complex<double>", "ComplexDouble"),
}


def squash(word: str) -> str:
    """Drop the letter case and punctuation in which spellings differ."""
    return re.sub(r"[^a-z0-9]", "", word.lower())


class Spellings:
    """A closed set of words, each with the other ways in which people and programs write it."""

    def __init__(
        self, what: str, words: Iterable[str], aliases: Mapping[str, Iterable[str]] | None = None
    ) -> None:
        self.what = what
        self.words = tuple(words)
        self._by_spelling = {squash(word): word for word in self.words}
        for word, others in (aliases or {}).items():
            self._by_spelling.update({squash(other): word for other in others})

    def get(self, spelling: str) -> str | None:
        return self._by_spelling.get(squash(spelling))

    def parse(self, spelling: object) -> str:
        word = self.get(str(spelling))
        if word is None:
            hint = suggest(str(spelling), self.words)
            raise ValueError(f"{spelling!r} is not a known {self.what}; {hint}")
        return word


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the nearest known word, or list them all."""
    by_spelling = {squash(option): option for option in known}
    nearest = difflib.get_close_matches(squash(word), by_spelling, n=1)
    if nearest:
        return f"did you mean {by_spelling[nearest[0]]!r}?"
    return f"choose from {', '.join(by_spelling.values())}" if by_spelling else "there are none"


collectives = Spellings("collective", COLLECTIVES, {c: [f"{c}_perf"] for c in COLLECTIVES})
algorithms = Spellings("algorithm", (DEFAULT, *ALGORITHMS), {DEFAULT: ["auto"]})
protocols = Spellings("protocol", (DEFAULT, *PROTOCOLS), {DEFAULT: ["auto"]})
dtypes = Spellings("dtype", DTYPE_BYTES, _DTYPE_ALIASES)

# Their size is that of the buffer that holds every rank's part.
SHARDED = frozenset(
    {"all_gather", "reduce_scatter", "all_to_all", "all_to_allv", "gather", "scatter"}
)


def bus_factor(collective: str, world_size: int) -> float:
    """Bus bandwidth over size per time, by the convention of nccl-tests."""
    if collective == "all_reduce":
        return 2 * (world_size - 1) / world_size
    if collective in SHARDED or collective == "hypercube":
        return (world_size - 1) / world_size
    return 1.0
