"""The time of an op on a GPU of which only the model or the data sheet is known."""

import math
from typing import NamedTuple

from treering.core.vocabulary import DTYPE_BYTES
from treering.estimators.estimate import Basis, Estimate
from treering.estimators.gpus.formulas import AttentionShape, MatmulShape, Rates
from treering.estimators.gpus.limits import Limits
from treering.estimators.gpus.tables import (
    ANY_GPU,
    attention_position,
    matmul_position,
    shipped_tables,
    tables_digest,
    tabulated_gpus,
)
from treering.hardware.gpus import Gpu
from treering.ops.calls import OpCall, Tensor
from treering.ops.families.attention import AttentionSize
from treering.ops.families.matmul import MatmulSize
from treering.ops.registry import size_of, work_of
from treering.ops.work import Family

# These have the chip of a GPU with tables, and other memory.
_SAME_CHIP_AS = {"a100_sxm_40gb": "a100_sxm", "gh200": "h200_sxm", "h100_hbm2e_500w": "h100_sxm"}
# PyTorch's own flash kernel is FlashAttention 2. On the other GPUs, newer kernels were measured.
_TABLES_OF_FLASH_ATTENTION_2 = ("a100_sxm", "l40s", "rtx_pro_6000_server")

# The tables hold no measurement of what follows. docs/ops.md says where each figure is from.
_STREAM_LATENCY_US = 2.0
_STREAM_BANDWIDTH_SHARE = 0.85
_CONVOLUTION_FLOPS_SHARE = 0.4
_BACKWARD_SLOWDOWN = 2.5 * 1.15  # It has 2.5 times the FLOPs, and runs them a little more slowly.
_EFFICIENT_ATTENTION_SLOWDOWN = 1.6
_FLASH_ATTENTION_2_SLOWDOWN = 2.0  # At most, against newer kernels.
_MISALIGNED_SLOWDOWN = 2.5
_ALIGNMENT_BYTES = 16  # The fastest matmul kernels need each row to start at a multiple of this.

# Half the width of the 90% interval, in logarithms, that each doubt adds.
_OTHER_SOFTWARE_REACH = 0.12  # Other library versions, layouts and clocks.
_OTHER_MEMORY_REACH = 0.12
_UNMEASURED_FORM_REACH = 0.3  # A batch, another dtype, another mask or a backward pass.
_STREAM_REACH = 0.35
_STREAM_SLOWDOWN = 2.0  # At most, for kernels that stride, convert or pass twice.
_CONVOLUTION_REACH = 0.9


class _Guess(NamedTuple):
    time_us: float
    reach: float
    slowdown: float = 1.0
    """A doubt that only goes one way: the interval's upper end is this much higher."""
    caveat: str = ""


class GpuModel:
    """Prices ops from the built-in tables. Its sheet needs `bf16_tflops` and `memory_GBs`."""

    def __init__(self, gpu: Gpu) -> None:
        self.limits = Limits(gpu)
        if gpu.name in tabulated_gpus():
            self._tables_name = gpu.name
            self._basis = Basis.BUILT_IN
            self._source = f"from the built-in tables of {gpu.name}"
        else:
            self._tables_name = _SAME_CHIP_AS.get(gpu.name, ANY_GPU)
            self._basis = Basis.DATA_SHEET
            self._source = f"from the data sheet of {gpu.name}"
        self._gpu_reach = _OTHER_MEMORY_REACH if gpu.name in _SAME_CHIP_AS else 0.0

    @property
    def digest(self) -> str:
        return tables_digest(self._tables_name)

    def stream_us(self, size_bytes: float) -> float:
        """The time of a memory-bound kernel that reads and writes so many bytes in all."""
        bytes_per_us = self.limits.bytes_per_us * _STREAM_BANDWIDTH_SHARE
        return _STREAM_LATENCY_US + size_bytes / bytes_per_us

    def predict(self, call: OpCall) -> Estimate | None:
        """Estimate a call. None if its work is unknown, or the GPU lacks its dtype."""
        work = work_of(call)
        if work.flops is None or work.size_bytes is None:
            return None
        if not work.flops:
            guess = _Guess(self.stream_us(work.size_bytes), _STREAM_REACH, _STREAM_SLOWDOWN)
            return self._estimate(guess, self.limits.least_us(call, work))
        size = size_of(call)
        dtype = size.dtype if size else call.tensors[0].dtype
        flops_per_us = self.limits.usual_flops_per_us(dtype)
        if flops_per_us is None:
            return None
        rates = Rates(flops_per_us, self.limits.bytes_per_us)
        if isinstance(size, MatmulSize):
            guess = self._guess_matmul(call, size, rates)
        elif isinstance(size, AttentionSize):
            guess = self._guess_attention(call.name, size, rates)
        elif work.family is Family.CONVOLUTION:
            compute_us = work.flops / (flops_per_us * _CONVOLUTION_FLOPS_SHARE)
            guess = _Guess(compute_us + self.stream_us(work.size_bytes), _CONVOLUTION_REACH)
        else:
            return None
        if dtype == "float32" and self.limits.has_tf32:
            without_tf32_us = work.flops / self.limits.plain_float32_flops_per_us
            slowdown = guess.slowdown + without_tf32_us / guess.time_us
            guess = guess._replace(slowdown=slowdown, caveat="; TF32 is assumed")
        return self._estimate(guess, self.limits.least_us(call, work))

    def _guess_matmul(self, call: OpCall, size: MatmulSize, rates: Rates) -> _Guess:
        tables = shipped_tables(self._tables_name)
        operand_bytes = DTYPE_BYTES[size.dtype]
        table = tables.fp8_matmul if operand_bytes == 1 and tables.fp8_matmul else tables.matmul
        shape = MatmulShape(
            size.batch, size.rows, size.depth, size.columns, operand_bytes, max(operand_bytes, 2)
        )
        factor = table.grid.factor_at(matmul_position(shape))
        time_us = table.formula.time_us(shape, rates) * factor
        is_measured_form = size.batch == 1 and operand_bytes == 2
        reach = math.hypot(table.reach, 0 if is_measured_form else _UNMEASURED_FORM_REACH)
        output = Tensor((size.rows, size.columns), None, size.dtype)
        operands = [tensor for tensor in call.tensors if tensor.dtype == size.dtype]
        if operand_bytes > 2 or not any(map(_is_misaligned, [*operands, output])):
            return _Guess(time_us, reach)
        slow_rates = rates._replace(flops_per_us=rates.flops_per_us / _MISALIGNED_SLOWDOWN)
        return _Guess(
            table.formula.time_us(shape, slow_rates) * factor,
            math.hypot(reach, math.log(_MISALIGNED_SLOWDOWN)),
            caveat=f"; its rows are not aligned to {_ALIGNMENT_BYTES} bytes",
        )

    def _guess_attention(self, name: str, size: AttentionSize, rates: Rates) -> _Guess:
        table = shipped_tables(self._tables_name).attention
        shape = AttentionShape(
            size.batch,
            size.heads,
            size.kv_heads,
            size.queries,
            size.keys,
            size.head_width,
            size.pairs,
        )
        time_us = table.formula.time_us(shape, rates) + table.formula.cache_write_us(shape, rates)
        time_us *= table.grid.factor_at(attention_position(shape))
        if size.backward:
            time_us *= _BACKWARD_SLOWDOWN
        is_causal = size.queries == size.keys and size.pairs < size.queries * size.keys
        is_measured_form = is_causal and not size.backward and DTYPE_BYTES[size.dtype] == 2
        reach = math.hypot(table.reach, 0 if is_measured_form else _UNMEASURED_FORM_REACH)
        has_newer_kernels = self._tables_name not in _TABLES_OF_FLASH_ATTENTION_2
        if "efficient" in name:
            time_us *= _EFFICIENT_ATTENTION_SLOWDOWN
            reach = math.hypot(reach, _UNMEASURED_FORM_REACH)
        if "cudnn" in name or not has_newer_kernels:
            return _Guess(time_us, reach)
        caveat = "; FlashAttention 2 may take twice as long"
        return _Guess(time_us, reach, _FLASH_ATTENTION_2_SLOWDOWN, caveat)

    def _estimate(self, guess: _Guess, least_us: float) -> Estimate:
        time_us = max(guess.time_us, least_us)
        reach = math.hypot(guess.reach, self._gpu_reach, _OTHER_SOFTWARE_REACH)
        return Estimate(
            time_us=time_us,
            low_us=max(time_us / math.exp(reach), least_us),
            high_us=time_us * math.exp(math.hypot(reach, math.log(guess.slowdown))),
            source=self._source + guess.caveat,
            basis=self._basis,
        )


def _is_misaligned(matrix: Tensor) -> bool:
    if len(matrix.shape) < 2 or 1 in matrix.shape[-2:]:
        return False  # Vectors have kernels of their own.
    row_length = max(matrix.strides[-2:]) if matrix.strides else matrix.shape[-1]
    return row_length * matrix.element_bytes % _ALIGNMENT_BYTES != 0
