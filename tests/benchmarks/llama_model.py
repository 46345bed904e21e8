"""A small Hugging Face Llama in three layouts. Each is a workload's `function`, and is trained."""

import os

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

# Layers, width, sequences in a batch and their length.
SIZES = {"small": (4, 256, 4, 128), "tiny": (2, 128, 2, 64), "wide": (2, 512, 2, 256)}
VOCABULARY = 2048
HEAD_WIDTH = 32


def llama():
    layers, width, batch, length = SIZES[os.environ.get("LLAMA_SIZE", "small")]
    config = LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=3 * width,
        num_attention_heads=width // HEAD_WIDTH,
        num_key_value_heads=width // HEAD_WIDTH // 2,
        vocab_size=VOCABULARY,
        use_cache=False,
    )
    torch.manual_seed(0)
    tokens = torch.randint(VOCABULARY, (batch, length))
    return LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def ddp(rank, world_size):
    model, inputs = llama()
    return DistributedDataParallel(model), inputs


def fsdp2(rank, world_size):
    model, inputs = llama()
    mesh = init_device_mesh("cpu", (world_size,))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh), inputs


def tensor_parallel(rank, world_size):
    model, inputs = llama()
    mesh = init_device_mesh("cpu", (world_size,))
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)
    return model, inputs
