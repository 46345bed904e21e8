"""Trace a training step with fake tensors and a fake process group, so that no GPU is needed."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from treering.bridge import private
from treering.bridge.dump import to_graph
from treering.bridge.transformer import TrainingStep, all_reduce
from treering.config.models import Build
from treering.core.errors import TreeringError
from treering.graphs.format import Graph, write_graph
from treering.workloads.files import rank_file, scaling_file

_ALL_RANKS_UP_TO = 4


def export_workload(workload: Build, folder: Path) -> None:
    """In a large world, the first and the last rank stand for the others."""
    size = workload.world_size
    firsts = [ranks[0] for ranks in workload.rank_sets if ranks and ranks[0] < size]
    for rank in range(size) if size <= _ALL_RANKS_UP_TO else sorted({0, *firsts, size - 1}):
        write_graph(export_graph(workload, rank, size), rank_file(folder, rank))
    for other in sorted(set(workload.scaling) - {size}):
        write_graph(export_graph(workload, 0, other), scaling_file(folder, other))


def export_graph(workload: Build, rank: int, world_size: int) -> Graph:
    gpus = torch.cuda.device_count()
    if workload.device == "cuda" and not gpus:
        raise TreeringError(
            "`device: cuda` needs a GPU: PyTorch cannot differentiate fake ones without"
        )
    device = (
        "cuda" if workload.device == "cuda" or (workload.device == "auto" and gpus > 1) else "cpu"
    )
    with private.fake_world(rank, world_size):
        if workload.function:
            return _export_function(workload.function, device, workload.decompose)
        assert workload.model is not None
        step = TrainingStep(workload.model)
        with private.fake_tensors():
            inputs = step.example_inputs(device)
        return to_graph(
            private.trace_graph(
                lambda weights, tokens: step(weights, tokens), inputs, workload.decompose
            )
        )


def _load(reference: str) -> Callable[[int, int], Any]:
    module, _, name = reference.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent if is_file else Path.cwd()))
    try:
        scope = runpy.run_path(module) if is_file else vars(importlib.import_module(module))
    except (ImportError, OSError) as error:
        raise TreeringError(f"cannot load {reference}: {error}") from None
    if not callable(function := scope.get(name)):
        raise TreeringError(f"{module} has no function {name}")
    return function  # type: ignore[no-any-return]


def _export_function(reference: str, device: str, decompose: bool) -> Graph:
    build, size = _load(reference), dist.get_world_size()
    with private.fake_tensors(), torch.device(device):
        built = build(dist.get_rank(), size)
    if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise TreeringError(f"{reference} must return a torch.nn.Module and a tuple of its inputs")
    model, inputs = built[0], built[1] if isinstance(built[1], tuple | list) else (built[1],)
    state = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    world: Any = dist.group.WORLD

    def trace(*, data_parallel: bool) -> Graph:
        def step(state: dict[str, torch.Tensor], *inputs: Any) -> Any:
            weights = [tensor for tensor in state.values() if tensor.requires_grad]
            # A hook puts each all-reduce where its gradient is born, as DDP does.
            hooks = [
                w.register_hook(lambda g: all_reduce(g, (world.group_name, size)))
                for w in weights
                if data_parallel
            ]
            loss = _loss(torch.func.functional_call(model, state, inputs))
            gradients = torch.autograd.grad(loss, weights, allow_unused=True) if weights else ()
            for hook in hooks:
                hook.remove()
            return loss, [gradient for gradient in gradients if gradient is not None]

        return to_graph(private.trace_graph(step, (state, *inputs), decompose))

    graph = trace(data_parallel=False)
    return graph if graph.groups else trace(data_parallel=True)


def _loss(output: Any) -> torch.Tensor:
    """The output itself if it is one number, else the sum of its first tensor."""
    while not isinstance(output, torch.Tensor):
        output = next(iter(output.values() if isinstance(output, dict) else output))
    return output.sum() if output.dim() else output
