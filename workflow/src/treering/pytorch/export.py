"""Trace a training step with fake tensors and a fake process group, so that no GPU is needed."""

import dataclasses
import logging
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from treering.config.transformer import Transformer
from treering.config.workloads import GraphExport
from treering.core.errors import TreeringError
from treering.graphs.format import Graph, write_graph
from treering.pytorch import private
from treering.pytorch.dump import to_graph
from treering.pytorch.transformer import Group, TrainingStep, all_reduce
from treering.pytorch.user_model import UserModel, build_model
from treering.workloads.files import rank_file, scaling_file

logger = logging.getLogger(__name__)

# How the file names of frames begin that are not the user's: torch, treering and generated code.
_LIBRARY_PREFIXES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<")
# Tracing takes seconds for each rank, so only small worlds are traced in full. Not tuned.
_ALL_RANKS_UP_TO = 4
_MAX_CAUSE_CHARS = 300  # Characters of the user's error that a message repeats. Not tuned.


def export_workload(workload: GraphExport, folder: Path) -> None:
    """Write the graphs of a workload's ranks, and rank 0's graph at each `scaling` world size."""
    for rank in _ranks_to_trace(workload):
        write_graph(export_graph(workload, rank, workload.world_size), rank_file(folder, rank))
    for world_size in sorted(set(workload.scaling) - {workload.world_size}):
        write_graph(export_graph(workload, 0, world_size), scaling_file(folder, world_size))


def _ranks_to_trace(workload: GraphExport) -> list[int]:
    """Choose all ranks of a small world, or else the first, the last and one of each rank set."""
    world_size = workload.world_size
    if world_size <= _ALL_RANKS_UP_TO:
        return list(range(world_size))
    first_of_sets = [ranks[0] for ranks in workload.rank_sets if ranks and ranks[0] < world_size]
    return sorted({0, *first_of_sets, world_size - 1})


def export_graph(workload: GraphExport, rank: int, world_size: int) -> Graph:
    """Trace the workload's step as one rank of a world would run it."""
    device = _choose_device(workload)
    with private.fake_world(rank, world_size):
        if workload.function:
            return _trace_user_model(workload.function, device, workload.decompose)
        assert workload.model is not None
        return _trace_transformer(workload.model, device, workload.decompose)


def _choose_device(workload: GraphExport) -> str:
    gpu_count = torch.cuda.device_count()
    if workload.device == "cuda":
        if gpu_count == 0:
            raise TreeringError(
                "`device: cuda` needs a GPU, because without one PyTorch cannot trace "
                "the backward pass of CUDA tensors. Use `device: cpu`, or a machine with a GPU"
            )
        return "cuda"
    if workload.device == "auto" and gpu_count > 1:
        return "cuda"
    return "cpu"


def _trace_transformer(config: Transformer, device: str, decompose: bool) -> Graph:
    training_step = TrainingStep(config)
    with private.fake_tensors():
        inputs = training_step.example_inputs(device)

    # The tracer needs a plain function, and names the graph's inputs after its parameters.
    def step(weights: list[torch.Tensor], tokens: torch.Tensor) -> Any:
        return training_step(weights, tokens)

    graph = to_graph(private.trace_graph(step, inputs, decompose))
    if config.data_parallel == "replicated" and training_step.data_group.size > 1:
        graph.hook_groups = [training_step.data_group.name]
    return graph


def _trace_user_model(reference: str, device: str, decompose: bool) -> Graph:
    """Trace the user's model. One without collectives of its own is made data parallel."""
    try:
        step = _UserStep(build_model(reference), reference, device)
        graph = step.trace(decompose, data_parallel=False)
        if not graph.groups:
            graph = step.trace(decompose, data_parallel=True)
            graph.hook_groups = list(graph.groups)
    except TreeringError:
        raise
    except Exception as error:  # The user's code can raise anything.
        logger.info("Tracing failed:", exc_info=True)
        raise TreeringError(_explain_failure(reference, error)) from None
    return graph


def _explain_failure(reference: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_PREFIXES)]
    place = ""
    if user_frames:
        innermost = user_frames[-1]
        place = f" at {innermost.filename}:{innermost.lineno}"
    first_line, _, _ = str(error).strip().partition("\n")
    cause = first_line[:_MAX_CAUSE_CHARS].rstrip(".")
    return (
        f"{reference} cannot be traced: {type(error).__name__}{place}: {cause}. "
        "See the log for the traceback. If the model needs real tensors, "
        "run it and save its graphs with dump_compiled_graphs"
    )


class _UserStep:
    """The forward and backward pass of a user's model, as a function of one list of tensors.

    The list holds the model's state first, and then the tensors among its inputs. All are fake.
    """

    def __init__(self, model: UserModel, reference: str, device: str) -> None:
        self.module = model.module
        self.reference = reference
        state = _state_of(model.module)
        self.state_count = len(state)
        self.leaves, self.unflatten = private.flatten((state, model.args, model.kwargs))
        self.tensor_positions = [
            position for position, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)
        ]
        shards = [_local_shard(self.leaves[position]) for position in self.tensor_positions]
        with private.fake_tensors():
            self.fakes = [_empty_like(shard, device) for shard in shards]

    def trace(self, decompose: bool, *, data_parallel: bool) -> Graph:
        # The tracer needs a plain function, and names the graph's inputs after its parameter.
        def step(tensors: list[torch.Tensor]) -> Any:
            return self._run(tensors, data_parallel)

        return to_graph(private.trace_graph(step, (self.fakes,), decompose))

    def _run(self, tensors: list[torch.Tensor], data_parallel: bool) -> Any:
        """Return the loss and the gradients, or the outputs of a model that trains nothing."""
        state, args, kwargs = self._substitute(tensors)
        weights = [tensor for tensor in tensors[: self.state_count] if tensor.requires_grad]
        hooks = []
        if data_parallel:
            # As in DDP, a hook starts each all-reduce as soon as its gradient is ready.
            hooks = [weight.register_hook(_sum_over_world) for weight in weights]
        outputs = list(_tensors_in(torch.func.functional_call(self.module, state, args, kwargs)))
        loss = next((output for output in outputs if output.requires_grad), None)
        if loss is None and weights:
            raise TreeringError(
                f"no output of {self.reference} has a gradient. Return the loss, or call "
                "requires_grad_(False) on the model to trace only its forward pass"
            )
        if loss is None:
            return outputs
        if loss.dim() > 0:
            loss = loss.sum()
        gradients = torch.autograd.grad(loss, weights, allow_unused=True) if weights else ()
        for hook in hooks:
            hook.remove()
        return loss, [gradient for gradient in gradients if gradient is not None]

    def _substitute(self, tensors: list[torch.Tensor]) -> Any:
        """Rebuild the state and the inputs, with `tensors` in place of the original ones."""
        leaves = list(self.leaves)
        for position, tensor in zip(self.tensor_positions, tensors, strict=True):
            leaves[position] = _distribute_like(tensor, self.leaves[position])
        return self.unflatten(leaves)


def _state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Collect the parameters, the buffers, and the tensors that are plain attributes."""
    state: dict[str, torch.Tensor] = dict(model.named_parameters())
    state.update(model.named_buffers())
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                state[f"{prefix}.{name}" if prefix else name] = value
    return state


def _local_shard(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _empty_like(tensor: torch.Tensor, device: str) -> torch.Tensor:
    empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    return empty.requires_grad_(tensor.requires_grad)


def _distribute_like(shard: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    """Wrap a shard as a DTensor if the original is one."""
    if not isinstance(original, DTensor):
        return shard
    return DTensor.from_local(
        shard,
        original.device_mesh,
        original.placements,
        shape=original.shape,
        stride=original.stride(),
    )


def _sum_over_world(gradient: torch.Tensor) -> torch.Tensor:
    world: Any = dist.group.WORLD
    return all_reduce(gradient, Group(world.group_name, world.size()))


def _tensors_in(output: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors in a model's output, which may be nested. A DTensor is gathered."""
    if isinstance(output, DTensor):
        yield output.full_tensor()
    elif isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, tuple | list):
        for part in output:
            yield from _tensors_in(part)
    elif isinstance(output, Mapping):
        yield from _tensors_in(list(output.values()))
    elif dataclasses.is_dataclass(output):
        yield from _tensors_in(vars(output))
