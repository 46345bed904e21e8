"""Run PyTorch's overlap scheduler on stored graphs.

The scheduler reorders the nodes of a graph, so that collectives run while other nodes compute.
This module imports torch only when it has a graph to schedule. A workload without an estimator
has none, and must work where torch is not installed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from treering.core.groups import parse_group
from treering.estimators.estimator import Estimator
from treering.graphs.format import Graph
from treering.workloads.inputs import PricingInputs
from treering.workloads.orders import Order, SchedulerResult

if TYPE_CHECKING:
    from torch import fx

_MIN_WORLD_SIZE = 2  # A smaller world has no communication to schedule.


def schedule_steps(
    inputs: PricingInputs | None, *, reorder: bool, peak_tflops: float, memory_GBs: float
) -> list[list[SchedulerResult]]:
    """Schedule each graph of the step at each world size. `inputs` is None without an estimator."""
    if inputs is None:
        return []

    def schedule(graph: Graph) -> SchedulerResult:
        return schedule_graph(
            graph, inputs.estimator, reorder=reorder, peak_tflops=peak_tflops, memory_GBs=memory_GBs
        )

    return [[schedule(graph) for graph in graphs] for graphs in inputs.steps]


def schedule_graph(
    graph: Graph, estimator: Estimator, *, reorder: bool, peak_tflops: float, memory_GBs: float
) -> SchedulerResult:
    """Get PyTorch's own time for each node, and the orders that the scheduler chooses.

    With `reorder`, it schedules twice: with PyTorch's times, and with the estimator's. Without a
    GPU, PyTorch's times are those of a GPU with `peak_tflops` and `memory_GBs`.
    """
    import torch

    from treering.pytorch import private
    from treering.pytorch.hook import analytical_us
    from treering.pytorch.rebuild import rebuild_module

    if not torch.cuda.is_available():
        private.assume_device(peak_tflops, memory_GBs)
    with private.fake_world(0, _world_size(graph)):
        module = rebuild_module(graph)
        times_us = {_stored_name(node): analytical_us(node) or 0.0 for node in _calls(module)}
        orders = {Order.ORIGINAL: _node_order(module)}
        if reorder:
            orders[Order.ANALYTICAL] = _node_order(private.run_scheduler(module, None))
            # The scheduler has changed `module`, so the second run needs a new one.
            fresh_module = rebuild_module(graph)
            estimate_ms = _runtime_estimation(graph, estimator)
            orders[Order.TREERING] = _node_order(private.run_scheduler(fresh_module, estimate_ms))
    return SchedulerResult(times_us, orders)


def _world_size(graph: Graph) -> int:
    """Choose a world that holds every process group, also if the graph names no world size."""
    group_sizes = [len(parse_group(ranks)) for ranks in graph.groups.values() if ranks]
    return max(_MIN_WORLD_SIZE, graph.world_size or 0, *group_sizes)


def _runtime_estimation(
    graph: Graph, estimator: Estimator
) -> Callable[["fx.Node", int | None], float | None]:
    """Make the scheduler's callback. It prices the stored nodes, which know the real groups."""
    stored_nodes = {node.name: node for node in graph.nodes}

    def estimate_ms(node: "fx.Node", override_size: int | None) -> float | None:
        call = stored_nodes[_stored_name(node)].priced
        estimate = estimator.price(call, override_size) if call else None
        return None if estimate is None else estimate.time_us / 1e3

    return estimate_ms


def _calls(module: "fx.GraphModule") -> list["fx.Node"]:
    return [node for node in module.graph.nodes if node.op == "call_function"]


def _stored_name(node: "fx.Node") -> str:
    """Give the name that a rebuilt node has in the graph file."""
    return str(node.meta["stored_name"])


def _node_order(module: "fx.GraphModule") -> list[str]:
    return [_stored_name(node) for node in _calls(module)]
