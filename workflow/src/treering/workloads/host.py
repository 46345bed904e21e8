"""What an eager step costs besides its kernels: Python, the dispatcher and autograd."""

from collections.abc import Iterable
from typing import NamedTuple

from treering.graphs.format import GETITEM, Graph, Node
from treering.workloads.replay import Task, TaskKind


class HostCost(NamedTuple):
    """The host's time for one call, in microseconds."""

    op_us: float
    dtensor_op_us: float
    """Added for each op on DTensors, which first works out how its result is sharded."""
    collective_us: float


HOST_COST = HostCost(op_us=5.0, dtensor_op_us=40.0, collective_us=50.0)


def add_host_cost(tasks: Iterable[Task], graph: Graph, *, on_cpu: bool) -> list[Task]:
    """Give each task of an eager graph its host's time. A GPU works meanwhile, and a CPU cannot."""
    if not graph.eager:
        return list(tasks)
    host_us = {node.name: _host_us(node) for node in graph.nodes}
    result = []
    for task in tasks:
        cost_us = host_us.get(task.node, HOST_COST.op_us)  # A scheduler may have added it.
        is_view = task.kind == TaskKind.COMPUTE and not task.time_us
        if on_cpu and not is_view:
            result.append(task._replace(time_us=task.time_us + cost_us))
        else:
            result.append(task._replace(launch_us=cost_us))
    return result


def _host_us(node: Node) -> float:
    if node.target == GETITEM:
        return 0.0
    own_us = HOST_COST.collective_us if node.is_communication else HOST_COST.op_us
    return own_us + node.dtensor_ops * HOST_COST.dtensor_op_us
