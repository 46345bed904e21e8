"""A decoder model, given by its sizes."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from treering.config.base import Count, Section, key_error

MIXTURE_OF_EXPERTS = "is a mixture of experts, and only dense decoders can be predicted"

Width = Annotated[Count, Field(le=2**22)]


class DecoderSizes(Section):
    layers: Annotated[Count, Field(le=1024)]
    """Transformer layers."""
    hidden: Width
    """Width of the residual stream."""
    heads: Width
    """Attention heads."""
    kv_heads: Width | None = None
    """Heads of keys and values. Unset, as many as `heads`."""
    head_dim: Width | None = None
    """Width of one head. Unset, `hidden` over `heads`."""
    ffn: Width
    """Inner width of the MLP."""
    vocab: Width
    """Tokens in the vocabulary."""
    gated: bool = True
    """Whether the MLP has a gate, as SwiGLU does."""
    tied_embeddings: bool = False
    """Whether the output layer uses the embedding's weights."""

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if re.search("expert|moe", key, re.IGNORECASE):
            return f"this model {MIXTURE_OF_EXPERTS}"
        return super().explain_unknown(key)

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.head_dim is None and self.hidden % self.heads:
            text = f"{self.heads} heads do not divide hidden ({self.hidden}); give head_dim"
            raise key_error("heads", text)
        if self.heads % (self.kv_heads or 1):
            raise key_error("kv_heads", f"{self.kv_heads} does not divide heads ({self.heads})")
        return self
