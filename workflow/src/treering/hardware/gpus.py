"""The data sheets of GPUs, and the names by which drivers report them.

gpus.json holds the makers' published figures, as secondary sources quote them. They were not
measured. docs/estimators.md credits those sources.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_DATA_FILE = Path(__file__).with_name("gpus.json")
# Some drivers put the maker's name or brand before the model, and some do not.
_MAKER_PREFIX = re.compile(r"^(nvidia|tesla|amd) ")
# What logs and traces say when they do not know the model. ROCm uses the last for many GPUs.
_UNNAMED_DEVICES = ("unknown", "CPU", "AMD Radeon Graphics")


@dataclass(frozen=True, kw_only=True, slots=True)
class Gpu:
    """The data sheet of one GPU. A figure is None if it is unknown or the GPU lacks the feature."""

    name: str
    """treering's name for the model, such as `h100_sxm`."""
    bf16_tflops: float | None = None
    """The peak matmul rate without sparsity. For a GPU that has no bf16, it is the fp16 rate."""
    fp8_tflops: float | None = None
    """The peak matmul rate in fp8, without sparsity."""
    memory_GBs: float | None = None
    """The bandwidth of the GPU's memory in GB/s."""
    memory_GB: float | None = None
    sms: int | None = None
    """The number of streaming multiprocessors, or of compute units on AMD."""
    nvlink_GBs: float | None = None
    """The bandwidth to other GPUs in one direction, over NVLink or AMD's Infinity Fabric."""
    device_names: tuple[str, ...] = ()
    """The names that drivers report for this model and for no other."""
    caveat: str = ""
    """What a reader must know before relying on the figures."""


@cache
def known_gpus() -> dict[str, Gpu]:
    """Read the built-in data sheets, by name."""
    gpus = {}
    for name, entry in json.loads(_DATA_FILE.read_text("utf-8")).items():
        device_names = tuple(entry.pop("device_names"))
        gpus[name] = Gpu(name=name, device_names=device_names, **entry)
    return gpus


def find_gpu(device_name: str) -> Gpu | None:
    """Find the data sheet of a device that a log or trace names, such as "NVIDIA H100 80GB HBM3".

    The whole name must be listed. Variants such as PCIe and NVL cards have similar names but other
    figures, so a partial match would give wrong numbers.
    """
    model = _model_name(device_name)
    for gpu in known_gpus().values():
        if model in map(_model_name, gpu.device_names):
            return gpu
    return None


def find_common_gpu(device_names: Iterable[str]) -> Gpu | None:
    """Find the data sheet that all named devices share. None if they differ, or none is known."""
    gpus = {find_gpu(name) for name in device_names if name not in _UNNAMED_DEVICES}
    return gpus.pop() if len(gpus) == 1 else None


def same_device(first: str, second: str) -> bool:
    """Tell whether two device names may mean one model. An unnamed device matches every name."""
    if first in _UNNAMED_DEVICES or second in _UNNAMED_DEVICES:
        return True
    return _model_name(first) == _model_name(second)


def _model_name(device_name: str) -> str:
    return _MAKER_PREFIX.sub("", device_name.strip().lower())
