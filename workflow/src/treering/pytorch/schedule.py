"""Run PyTorch's overlap scheduler on a stored graph."""

import torch
from torch import fx

from treering.core.groups import parse_group
from treering.estimators.estimator import Estimator
from treering.graphs.format import Graph
from treering.pytorch import private
from treering.pytorch.hook import analytical_us
from treering.pytorch.rebuild import rebuild_module
from treering.workloads.files import ANALYTICAL, ORIGINAL, TREERING, Plan


def plan_graph(
    graph: Graph, estimator: Estimator, *, reorder: bool, peak_tflops: float, memory_GBs: float
) -> Plan:
    """PyTorch's analytical figure for each node, and the nodes' order under both estimates."""
    if not torch.cuda.is_available():
        private.assume_device(peak_tflops, memory_GBs)
    stored = {node.name: node for node in graph.nodes}

    def estimation(node: fx.Node, override_size: int | None) -> float | None:
        call = stored[node.meta["stored_name"]].priced
        estimate = estimator.price(call, override_size) if call else None
        return None if estimate is None else estimate.time_us / 1e3

    sizes = [len(parse_group(ranks)) for ranks in graph.groups.values() if ranks]
    with private.fake_world(0, max(graph.world_size or 2, *sizes, 2)):
        module = rebuild_module(graph)
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        figures = {node.meta["stored_name"]: analytical_us(node) or 0.0 for node in calls}
        orders = {ORIGINAL: _order(module)}
        if reorder:
            orders[ANALYTICAL] = _order(private.run_scheduler(module, None))
            orders[TREERING] = _order(private.run_scheduler(rebuild_module(graph), estimation))
    return Plan(figures, orders)


def _order(module: fx.GraphModule) -> list[str]:
    return [node.meta["stored_name"] for node in module.graph.nodes if node.op == "call_function"]
