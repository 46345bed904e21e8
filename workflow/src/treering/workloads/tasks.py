"""Turn the priced nodes of a stored graph into the tasks that a replay plays."""

from collections.abc import Iterable

from treering.graphs.format import WAIT, Graph, Node
from treering.ops.calls import NOTHING
from treering.workloads.pricing import PricedNode
from treering.workloads.replay import Task, TaskKind


def stored_tasks(graph: Graph, priced_nodes: Iterable[PricedNode]) -> list[Task]:
    """A task for each node, priced as a kernel of its own."""
    from_hooks = {node.name for node in graph.nodes if graph.is_from_hook(node)}
    return [
        Task(
            node=priced.node.name,
            target=priced.node.target,
            kind=_kind(priced, graph, from_hooks),
            inputs=priced.node.inputs + priced.node.after,
            time_us=priced.time_us,
            group=_group(priced.node),
            side_stream=priced.node.stream,
        )
        for priced in priced_nodes
    ]


def _kind(priced: PricedNode, graph: Graph, from_hooks: set[str]) -> TaskKind:
    node = priced.node
    if node.is_eager_collective:
        return TaskKind.BLOCKING_COLLECTIVE
    if node.is_communication:
        return TaskKind.COLLECTIVE
    if node.target == WAIT:
        # The built-in model's waits for DDP stand right after their collectives, but DDP waits
        # only when a gradient is used. So they count as views.
        is_early = not graph.recorded and not from_hooks.isdisjoint(node.inputs)
        return TaskKind.COMPUTE if is_early else TaskKind.WAIT
    if graph.recorded and node.call != NOTHING and not priced.time_us:
        return TaskKind.WAIT  # It has no price, but other streams may wait for its place.
    return TaskKind.COMPUTE


def _group(node: Node) -> str | None:
    return node.collective.group if node.collective else None
