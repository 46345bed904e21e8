"""Turn the priced nodes of a stored graph into the tasks that a replay plays."""

from collections.abc import Iterable

from treering.graphs.format import WAIT, Graph
from treering.workloads.pricing import PricedNode
from treering.workloads.replay import Task, TaskKind


def stored_tasks(graph: Graph, priced_nodes: Iterable[PricedNode]) -> list[Task]:
    """A task for each node, priced as a kernel of its own."""
    from_hooks = {node.name for node in graph.nodes if graph.is_from_hook(node)}
    tasks = []
    for priced in priced_nodes:
        node = priced.node
        if node.is_eager_collective:
            kind = TaskKind.BLOCKING_COLLECTIVE
        elif node.is_communication:
            kind = TaskKind.COLLECTIVE
        elif node.target == WAIT and from_hooks.isdisjoint(node.inputs):
            kind = TaskKind.WAIT
        else:  # DDP waits only when a gradient is used, so its waits count as views.
            kind = TaskKind.COMPUTE
        tasks.append(Task(node.name, node.target, kind, node.inputs, priced.time_us))
    return tasks
