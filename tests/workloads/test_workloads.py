from collections import Counter

import pytest

from support.estimators import collective_rows, contiguous, op_row, write_estimator
from treering import Estimator
from treering.bridge.export import export_graph
from treering.bridge.schedule import plan_graph
from treering.config.models import Build, Coverage
from treering.estimators.calls import CollectiveCall, op_call
from treering.graphs.format import WAIT, GraphOf, Node
from treering.measure.machine import cpu_name
from treering.workloads.assess import PricedStep
from treering.workloads.fill import fill_gaps
from treering.workloads.gaps import find_gaps
from treering.workloads.pricing import price_graph
from treering.workloads.replay import perfetto_trace, replay

TINY = {"layers": 1, "width": 16, "heads": 2, "vocabulary": 32, "sequence": 8, "batch": 2}
SQUARE = {"shape": [8, 8], "strides": [8, 1], "dtype": "float32"}
HARDWARE = {"peak_tflops": 312, "memory_GBs": 2039}


def op(name, *inputs):
    args = {str(index): {"node": each} for index, each in enumerate(inputs)}
    call = op_call(f"aten::{name.rstrip('2')}", [contiguous(8, 8)] * len(inputs), [])
    return Node(name, "call_function", f"aten.{name.rstrip('2')}.default", args, SQUARE, call)


def priced(tmp_path, *nodes, **rules):
    estimator = Estimator.load(
        write_estimator(
            tmp_path, collective_rows(30), [op_row("aten::mm", [contiguous(8, 8)] * 2, 20)]
        )
    )
    graph = GraphOf(nodes=[Node("x", "placeholder", "x", value=SQUARE), *nodes])
    return {
        p.node.name: p
        for p in price_graph(
            graph, estimator, Coverage(**rules), {node.name: 1.0 for node in nodes}
        )
    }


def test_each_outcome_and_its_reason(tmp_path):
    nodes = [
        op("mm", "x", "x"),
        op("t", "x"),
        op("mine", "x"),
        op("other", "x"),
        op("sort", "x"),
        op("addmm", "x", "x", "x"),
        op("bmm", "x", "x"),
    ]
    found = priced(
        tmp_path, *nodes, zero_cost=["aten.mine."], accepted_misses={"aten.other.": "fused away"}
    )
    assert [(p.outcome, p.miss_reason) for p in found.values()] == [
        ("hit", None), ("zero_cost", None), ("zero_cost", None), ("accepted_miss", None),
        ("miss", "unmapped"), ("partial", "partial:aten::add"), ("miss", "fitted"),
    ]  # fmt: skip
    assert list(find_gaps(found.values()).reason)[-1] == "unmapped"


def test_the_replay_hides_a_collective_behind_what_lies_before_its_wait(tmp_path):
    args = {"input": {"node": "x"}, "group_name": {"group": "0"}}
    start = Node(
        "start",
        "call_function",
        "all_reduce",
        args,
        SQUARE,
        collective=CollectiveCall("all_reduce", 16, 2, "0..1"),
    )
    wait = Node(
        "wait",
        "call_function",
        WAIT,
        {"tensor": {"node": "start"}},
        SQUARE,
        op_call("nothing", [], []),
    )
    nodes = priced(tmp_path, start, wait, op("mm", "x", "x"), op("mm2", "wait", "mm"))
    exposed, hidden = (
        replay([(order.split(), nodes)]) for order in ("start wait mm mm2", "start mm wait mm2")
    )
    assert [exposed.step_us, hidden.step_us, hidden.exposed_communication_us] == pytest.approx(
        [70, 50, 10], abs=0.5
    )
    assert [
        e["ts"] for e in perfetto_trace({"a": hidden})["traceEvents"] if e["ph"] == "X"
    ] == pytest.approx([0, 0, 30], abs=0.5)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ({"data_parallel": "replicated"}, {("all_reduce", "0..63"): 3}),
        (
            {"data_parallel": "sharded"},
            {("all_gather", "0..63"): 3, ("reduce_scatter", "0..63"): 3},
        ),
        (
            {"tensor_parallel": 2},
            {
                ("all_gather", "1..63/2"): 3,
                ("reduce_scatter", "1..63/2"): 3,
                ("all_reduce", "62..63"): 4,
            },
        ),
    ],
)
def test_the_built_in_transformer_has_the_collectives_of_its_parallelism(model, wanted):
    graph = export_graph(Build(model=TINY | model), 63, 64)
    assert (
        Counter((n.collective.collective, n.collective.group) for n in graph.nodes if n.collective)
        == wanted
    )


def test_a_users_model_is_traced_backward_and_its_gradients_are_reduced(write):
    code = (
        "import torch\n\ndef build(rank, world_size):\n    return torch.nn.Linear(2**15, 2**20), "
        "(torch.ones(2, 2**15),)\n"
    )
    graph = export_graph(Build(function=f"{write(code, 'model.py')}:build"), 0, 8)
    assert sorted(node.collective.size_bytes for node in graph.nodes if node.collective) == [
        4 * 2**20,
        4 * 2**35,
    ]


@pytest.mark.parametrize("decompose", [False, True])
def test_filling_covers_the_graph_and_the_scheduler_hides_communication(tmp_path, decompose):
    graph = export_graph(Build(model=TINY, decompose=decompose), 0, 2)
    given = write_estimator(
        tmp_path / "given", collective_rows(collective="all_gather", device=cpu_name())
    )

    def fill():
        return fill_gaps(
            [graph],
            given,
            tmp_path / "filled",
            tmp_path / "raw",
            rules=Coverage(),
            ranks_per_node=None,
        )

    filling, estimator = fill(), Estimator.load(tmp_path / "filled")
    plan = plan_graph(graph, estimator, reorder=True, **HARDWARE)
    step = PricedStep([graph], [plan], estimator, Coverage())
    assert step.coverage("w", None)["misses"] == [], (
        filling.table().dropna(subset="not_run").to_string()
    )
    assert all(sorted(order) == sorted(plan.orders["original"]) for order in plan.orders.values())
    assert step.replays()["treering"].step_us < step.replays()["original"].step_us
    assert fill().table().equals(filling.table())  # Nothing was measured again.


def test_filling_refuses_another_device(tmp_path):
    given = write_estimator(
        tmp_path / "given", collective_rows(backend="nccl", device="Some Other GPU")
    )
    graph = export_graph(Build(model=TINY), 0, 2)
    filling = fill_gaps(
        [graph], given, tmp_path / "filled", tmp_path / "raw", rules=Coverage(), ranks_per_node=None
    )
    assert filling.table().not_run.str.contains("the estimator is for Some Other GPU").all()
    assert not (tmp_path / "raw").exists()
