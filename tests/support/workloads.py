"""Small graphs for the tests of workloads, and an estimator that knows some of their nodes."""

from support.estimators import collective_rows, contiguous, op_row, write_estimator
from treering import Estimator
from treering.config.workloads import CoverageRules
from treering.graphs.format import WAIT, GraphOf, Node
from treering.ops.calls import NOTHING, CollectiveCall, op_call
from treering.workloads.pricing import price_graph

TINY_MODEL = {"layers": 1, "width": 16, "heads": 2, "vocabulary": 32, "sequence": 8, "batch": 2}
A100 = {"peak_tflops": 312, "memory_GBs": 2039}
MM_US = 20
ALL_REDUCE_US = 30
ANALYTICAL_US = 1.0  # Of every node.

_SQUARE = {"shape": [8, 8], "strides": [8, 1], "dtype": "float32"}


def op_node(op, *inputs, name=None):
    """Call an ATen op on 8 by 8 tensors. The node is named after the op, unless `name` is set."""
    args = {str(position): {"node": source} for position, source in enumerate(inputs)}
    call = op_call(f"aten::{op}", [contiguous(8, 8)] * len(inputs), [])
    return Node(name or op, "call_function", f"aten.{op}.default", args, _SQUARE, call)


def all_reduce_node(source, *, target="_c10d_functional.all_reduce.default", world_size=2):
    args = {"input": {"node": source}, "group_name": {"group": "0"}}
    collective = CollectiveCall("all_reduce", 16, world_size, f"0..{world_size - 1}")
    return Node("all_reduce", "call_function", target, args, _SQUARE, collective=collective)


def wait_node(source):
    return Node("wait", "call_function", WAIT, {"tensor": {"node": source}}, _SQUARE, NOTHING)


def graph_of(*nodes, world_size=2):
    """Make a graph whose one input is named `x`."""
    placeholder = Node("x", "placeholder", "x", value=_SQUARE)
    return GraphOf(world_size=world_size, nodes=[placeholder, *nodes])


def small_estimator(folder, more_ops=()):
    """Build an estimator that has measured `mm`, and `all_reduce` on two ranks."""
    ops = [op_row("aten::mm", [contiguous(8, 8)] * 2, MM_US), *more_ops]
    return Estimator.load(write_estimator(folder, collective_rows(ALL_REDUCE_US), ops))


def price_nodes(estimator, *nodes, **rules):
    """Price nodes under these coverage rules, and key them by name."""
    analytical_us = {node.name: ANALYTICAL_US for node in nodes}
    priced_nodes = price_graph(graph_of(*nodes), estimator, CoverageRules(**rules), analytical_us)
    return {priced.node.name: priced for priced in priced_nodes}
