"""How a model is trained: its batch, its parallel layout and its kernels."""

from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, Field

from treering.config.base import Count, CountOrZero, Section, choice
from treering.core.limits import MAX_RANKS
from treering.core.vocabulary import normalise


class Framework(StrEnum):
    TORCHTITAN = "torchtitan"
    MEGATRON = "megatron"
    COMPOSER = "composer"
    NANOTRON = "nanotron"
    PYTORCH = "pytorch"  # Any other.


class Checkpointing(StrEnum):
    """What the backward pass computes again, so that the forward pass need not keep it."""

    NONE = "none"
    FULL = "full"
    SELECTIVE_OP = "selective_op"  # Every second matmul, and all memory-bound ops.
    EVERY_SECOND_LAYER = "every_second_layer"
    ATTENTION = "attention"


class Precision(StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"
    FP8 = "fp8"  # For the layers' matmuls. All else stays bf16.


_TORCH_DTYPES = {"bfloat16": Precision.BF16, "float16": Precision.FP16, "float8": Precision.FP8}


def _short_dtype(value: object) -> object:
    return _TORCH_DTYPES.get(normalise(str(value)).removeprefix("torch"), value)


FrameworkName = Annotated[Framework, choice(*map(str, Framework))]
CheckpointingName = Annotated[Checkpointing, choice(*map(str, Checkpointing))]
PrecisionName = Annotated[Precision, choice(*map(str, Precision)), BeforeValidator(_short_dtype)]
SequenceLength = Annotated[Count, Field(le=2**24)]
Degree = Annotated[Count, Field(le=MAX_RANKS)]
Stages = Annotated[Count, Field(le=128)]
ZeroStage = Annotated[CountOrZero, Field(le=3)]


class RunSettings(Section):
    # A key that is None takes its framework's default.

    seq_len: SequenceLength
    """Tokens in one sequence."""
    framework: FrameworkName | None = None
    """The training code. `pytorch` stands for any that is not listed."""
    micro_batch: Degree | None = None
    """Sequences in one forward pass."""
    grad_accum: Degree | None = None
    """Microbatches in one step, on each data-parallel rank."""
    dp_shard: Degree | None = None
    """Data-parallel ranks that share one copy of the model's state."""
    dp_replicate: Degree | None = None
    """Data-parallel copies."""
    tp: Degree | None = None
    """Tensor-parallel ranks."""
    pp: Stages | None = None
    """Pipeline stages."""
    cp: Degree | None = None
    """Context-parallel ranks."""
    virtual_stages: Stages | None = None
    """Chunks of layers on each stage. More than one interleaves the pipeline."""
    zero_stage: ZeroStage | None = None
    """What is sharded: 0 nothing, 1 the optimizer, 2 gradients too, 3 parameters too (FSDP)."""
    sequence_parallel: bool | None = None
    """Whether tensor-parallel ranks also split the norms, by sequence."""
    tp_overlap: bool | None = None
    """Whether tensor-parallel collectives run beside their matmuls."""
    dtype: PrecisionName | None = None
    """The precision of the layers' matmuls."""
    compiled: bool | None = None
    """Whether `torch.compile` fuses the memory-bound ops."""
    flash_attention: bool | None = None
    """Whether attention is one fused kernel."""
    checkpointing: CheckpointingName | None = None
    """What the backward pass computes again."""
