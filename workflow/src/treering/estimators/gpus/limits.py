"""What the hardware allows one rank: its peak rates, and the least time of a call."""

from treering.core.errors import TreeringError
from treering.hardware.gpus import Gpu
from treering.ops.calls import OpCall
from treering.ops.work import Work

# Data sheets give no float32 rates. These are shares of the bf16 rate, as on A100 and H100.
_TF32_SHARE = 1 / 2
_PLAIN_FLOAT32_SHARE = 1 / 16
_FLOAT32_SHARE_WITHOUT_TF32 = {"v100_sxm": 1 / 8, "t4": 1 / 8, "mi250x": 1 / 4}
# Its sheet is for a module of two dies, each of which is a rank.
_RANKS_PER_SHEET = {"mi250x": 2}
_LARGEST_CACHE_BYTES = 256 << 20  # That of MI300X.


def has_rates(gpu: Gpu) -> bool:
    """Whether the data sheet has the figures that ops are priced from."""
    return bool(gpu.bf16_tflops and gpu.memory_GBs)


class Limits:
    def __init__(self, gpu: Gpu) -> None:
        if not gpu.bf16_tflops or not gpu.memory_GBs:
            raise TreeringError(
                f"the data sheet of {gpu.name} needs `bf16_tflops` and `memory_GBs` to price ops"
            )
        ranks = _RANKS_PER_SHEET.get(gpu.name, 1)
        self.bytes_per_us = gpu.memory_GBs * 1e3 / ranks
        self._half_flops_per_us = gpu.bf16_tflops * 1e6 / ranks
        self._fp8_flops_per_us = gpu.fp8_tflops * 1e6 / ranks if gpu.fp8_tflops else None
        self.has_tf32 = gpu.name not in _FLOAT32_SHARE_WITHOUT_TF32
        float32_share = _FLOAT32_SHARE_WITHOUT_TF32.get(gpu.name, _PLAIN_FLOAT32_SHARE)
        self.plain_float32_flops_per_us = self._half_flops_per_us * float32_share

    def usual_flops_per_us(self, dtype: str) -> float | None:
        """The peak matmul rate for operands of this dtype. None if the sheet does not tell it."""
        if dtype in ("bfloat16", "float16"):
            return self._half_flops_per_us
        if dtype.startswith("float8") or dtype == "int8":
            return self._fp8_flops_per_us
        if dtype != "float32":
            return None
        if self.has_tf32:
            return self._half_flops_per_us * _TF32_SHARE
        return self.plain_float32_flops_per_us

    def least_us(self, call: OpCall, work: Work, *, cached: bool = False) -> float:
        """The roofline: the FLOPs at the peak rate or the bytes at full bandwidth, if longer.

        If `cached`, as much as the largest cache holds need not come from memory.
        """
        size_bytes = (work.size_bytes or 0) - (_LARGEST_CACHE_BYTES if cached else 0)
        compute_us = work.flops / self._peak_flops_per_us(call) if work.flops else 0.0
        return max(compute_us, size_bytes / self.bytes_per_us)

    def _peak_flops_per_us(self, call: OpCall) -> float:
        narrowest = min(call.tensors[:2], key=lambda tensor: tensor.element_bytes)
        if narrowest.element_bytes > 1:
            return self._half_flops_per_us  # Also for float32, which autocast may narrow.
        fp8_rate = self._fp8_flops_per_us or 2 * self._half_flops_per_us
        return 4 * fp8_rate if narrowest.dtype.startswith("float4") else fp8_rate
