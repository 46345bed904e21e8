"""Turn an FX graph into the tasks that a replay plays."""

from collections.abc import Mapping

from torch import fx

from treering.ops.calls import CollectiveCall
from treering.pytorch.describe import describe_node
from treering.pytorch.names import target_name
from treering.pytorch.slots import is_collective, is_eager_collective, is_wait
from treering.workloads.replay import Task, TaskKind


def graph_tasks(module: fx.GraphModule, times_us: Mapping[fx.Node, float]) -> list[Task]:
    """A task for each call of the graph, in its present order."""
    return [
        Task(
            node=node.name,
            target=target_name(node.target),
            kind=_kind(node),
            inputs=[source.name for source in node.all_input_nodes],
            time_us=times_us[node],
            group=_group(node),
        )
        for node in module.graph.nodes
        if node.op == "call_function"
    ]


def _group(node: fx.Node) -> str | None:
    call = describe_node(node) if is_collective(node) else None
    return call.group if isinstance(call, CollectiveCall) else None


def _kind(node: fx.Node) -> TaskKind:
    if is_eager_collective(node):
        return TaskKind.BLOCKING_COLLECTIVE
    if is_collective(node):
        return TaskKind.COLLECTIVE
    return TaskKind.WAIT if is_wait(node) else TaskKind.COMPUTE
