"""Trace a training step with fake tensors and a fake process group, so that no GPU is needed."""

import dataclasses
import importlib
import logging
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from treering.config.workloads import GraphExport
from treering.core.errors import TreeringError
from treering.graphs.format import Graph, write_graph
from treering.pytorch import private
from treering.pytorch.dump import to_graph
from treering.pytorch.transformer import TrainingStep, all_reduce
from treering.workloads.files import rank_file, scaling_file

logger = logging.getLogger(__name__)

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<")
_MOST_REAL_ELEMENTS = 2**14
_ALL_RANKS_UP_TO = 4


def export_workload(workload: GraphExport, folder: Path) -> None:
    """In a large world, the first and the last rank stand for the others."""
    size = workload.world_size
    firsts = [ranks[0] for ranks in workload.rank_sets if ranks and ranks[0] < size]
    for rank in range(size) if size <= _ALL_RANKS_UP_TO else sorted({0, *firsts, size - 1}):
        write_graph(export_graph(workload, rank, size), rank_file(folder, rank))
    for other in sorted(set(workload.scaling) - {size}):
        write_graph(export_graph(workload, 0, other), scaling_file(folder, other))


def export_graph(workload: GraphExport, rank: int, world_size: int) -> Graph:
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
            try:
                return _export_function(workload.function, device, workload.decompose)
            except TreeringError:
                raise
            except Exception as error:  # The user's code can raise anything.
                logger.info("Tracing failed:", exc_info=True)
                raise TreeringError(_explain(workload.function, error)) from None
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


def _explain(reference: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return (
        f"{reference} cannot be traced: {type(error).__name__}{place}: {cause}. The log has the "
        "traceback. If the model runs only for real, dump its graphs with dump_compiled_graphs"
    )


class _Weightless(TorchFunctionMode):
    """Puts large uninitialised tensors, which is how torch.nn makes weights, on the meta device.

    All else stays real, since models copy, cast and read tensors while they are built, and fake
    ones allow none of that.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            tensor = func(*args, **kwargs | {"device": "meta"})
            if tensor.numel() > _MOST_REAL_ELEMENTS:
                return tensor
        elif func in (torch.Tensor.to, torch.Tensor.cpu, torch.Tensor.cuda) and args[0].is_meta:
            moved = func(torch.empty(0, dtype=args[0].dtype), *args[1:], **kwargs)
            return args[0].to(moved.dtype)
        return func(*args, **kwargs)


def _build(reference: str) -> tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]:
    with _Weightless():
        built = _load(reference)(dist.get_rank(), dist.get_world_size())
    match built:
        case torch.nn.Module() as model, Mapping() as kwargs:
            args: Any = ()
        case torch.nn.Module() as model, args:
            kwargs = {}
        case torch.nn.Module() as model, args, Mapping() as kwargs:
            pass
        case _:
            raise TreeringError(
                f"{reference} must return a torch.nn.Module and its inputs: a tuple, a dict or both"
            )
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    if any(isinstance(own, FSDPModule | FullyShardedDataParallel) for own in model.modules()):
        raise TreeringError(
            f"{reference} returns a model under FSDP, whose hooks cannot be traced; "
            "return it unwrapped, or use `model` with `data_parallel: sharded`"
        )
    return model, tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs)


def _export_function(reference: str, device: str, decompose: bool) -> Graph:
    model, args, kwargs = _build(reference)
    state = dict(model.named_parameters()) | dict(model.named_buffers())
    for prefix, module in model.named_modules():
        plain = {name: own for name, own in vars(module).items() if isinstance(own, torch.Tensor)}
        state |= {f"{prefix}.{name}".lstrip("."): own for name, own in plain.items()}
    leaves, assemble = private.flatten((state, args, kwargs))
    given = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    shards = [own.to_local() if isinstance(own, DTensor) else own for own in given.values()]
    with private.fake_tensors():
        fakes = [
            torch.empty_strided(
                own.shape, own.stride(), dtype=own.dtype, device=device
            ).requires_grad_(own.requires_grad)
            for own in shards
        ]
    world: Any = dist.group.WORLD

    def trace(*, data_parallel: bool) -> Graph:
        def step(tensors: list[torch.Tensor]) -> Any:
            whole = dict(zip(given, map(_placed_like, tensors, given.values()), strict=True))
            inputs = assemble([whole.get(index, leaf) for index, leaf in enumerate(leaves)])
            weights = [tensor for tensor in tensors[: len(state)] if tensor.requires_grad]
            # A hook puts each all-reduce where its gradient is born, as DDP does.
            hooks = [
                w.register_hook(lambda g: all_reduce(g, (world.group_name, world.size())))
                for w in weights
                if data_parallel
            ]
            outputs = list(_tensors(torch.func.functional_call(model, *inputs)))
            loss = next((output for output in outputs if output.requires_grad), None)
            if loss is None and weights:
                raise TreeringError(
                    f"no output of {reference} has a gradient; return the loss, "
                    "or call requires_grad_(False) on the model to trace only its forward pass"
                )
            if loss is None:
                return outputs
            loss = loss.sum() if loss.dim() else loss
            gradients = torch.autograd.grad(loss, weights, allow_unused=True) if weights else ()
            for hook in hooks:
                hook.remove()
            return loss, [gradient for gradient in gradients if gradient is not None]

        return to_graph(private.trace_graph(step, (fakes,), decompose))

    graph = trace(data_parallel=False)
    return graph if graph.groups else trace(data_parallel=True)


def _placed_like(shard: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
    if not isinstance(given, DTensor):
        return shard
    return DTensor.from_local(
        shard, given.device_mesh, given.placements, shape=given.shape, stride=given.stride()
    )


def _tensors(output: Any) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output.full_tensor() if isinstance(output, DTensor) else output
    elif isinstance(output, Mapping | tuple | list) or dataclasses.is_dataclass(output):
        parts = output if isinstance(output, Mapping | tuple | list) else vars(output)
        for part in parts.values() if isinstance(parts, Mapping) else parts:
            yield from _tensors(part)
