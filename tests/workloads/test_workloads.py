import json
import os
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx

from support.estimators import collective_rows, contiguous, op_row, write_estimator
from treering import Estimator
from treering.config.workloads import CoverageRules, GraphExport
from treering.core.errors import TreeringError
from treering.graphs.format import WAIT, GraphOf, Node, write_graph
from treering.measure.fill import fill_gaps
from treering.measure.machine import cpu_name
from treering.measure.workers import ops
from treering.ops.calls import CollectiveCall, op_call
from treering.pytorch.dump import to_graph
from treering.pytorch.export import export_graph
from treering.pytorch.private import fake_world, functional_collectives
from treering.pytorch.schedule import plan_graph
from treering.workloads.assess import PricedStep, write_assessment
from treering.workloads.files import lowest_rank_graphs
from treering.workloads.findings import workload_findings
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
            graph, estimator, CoverageRules(**rules), {node.name: 1.0 for node in nodes}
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
    graph = export_graph(GraphExport(model=TINY | model), 63, 64)
    assert (
        Counter((n.collective.collective, n.collective.group) for n in graph.nodes if n.collective)
        == wanted
    )


def test_a_users_model_is_traced_backward_and_its_gradients_are_reduced(write):
    code = (
        "import torch\n\ndef build(rank, world_size):\n    return torch.nn.Linear(2**15, 2**20), "
        "(torch.ones(2, 2**15),)\n"
    )
    graph = export_graph(GraphExport(function=f"{write(code, 'model.py')}:build"), 0, 8)
    assert sorted(node.collective.size_bytes for node in graph.nodes if node.collective) == [
        4 * 2**20,
        4 * 2**35,
    ]


MODELS = """
import torch
from torch import nn
from torch.distributed import device_mesh, fsdp
from torch.distributed.tensor import parallel

class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(512, 64), nn.Linear(64, 512, bias=False)
        self.head.weight, self.shift = self.table.weight, torch.arange(64)
        self.register_buffer("scale", torch.ones(64))
        self.rates = torch.linspace(0, 1, 3).tolist()

    def forward(self, ids, *, mask):
        logits = self.head(self.table(ids) * self.scale + self.shift)
        return {"ids": ids, "cache": None, "logits": logits * mask}

def keywords(rank, size):
    return Tied(), {"ids": torch.zeros(2, 4, dtype=torch.long), "mask": torch.ones(1)}

def copied_and_cast(rank, size):
    layer = nn.TransformerEncoderLayer(2**14, 64, batch_first=True)
    return nn.TransformerEncoder(layer, 2).to("cpu", torch.half), torch.ones(1, 2, 2**14).half()

def split(rank, size):
    model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    mesh = device_mesh.init_device_mesh("cpu", (size,))
    return parallel.parallelize_module(model, mesh, plan), torch.ones(2, 256)

def sharded(rank, size):
    mesh = device_mesh.init_device_mesh("cpu", (size,))
    return fsdp.fully_shard(nn.Linear(8, 8), mesh=mesh), torch.ones(8)

def misfit(rank, size):
    return nn.Linear(8, 8), torch.ones(2, 7)

def broken(rank, size):
    raise ValueError("no checkpoint")
"""


def exported(write, name):
    return export_graph(
        GraphExport(function=f"{write(MODELS, 'models.py')}:{name}", device="cpu"), 0, 2
    )


@pytest.mark.parametrize(
    ("name", "count"), [("keywords", 1), ("copied_and_cast", 24), ("split", 1)]
)
def test_ordinary_models_are_traced(write, name, count):
    assert sum(bool(node.collective) for node in exported(write, name).nodes) == count


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("broken", r"ValueError at .*models.py:\d+: no checkpoint"),
        ("misfit", "must have same reduction dim"),
        ("sharded", "under FSDP"),
    ],
)
def test_a_model_that_cannot_be_traced_says_why(write, name, words):
    with pytest.raises(TreeringError, match=words):
        exported(write, name)


def test_an_eager_collective_is_priced_as_one():
    with fake_world(0, 2):
        graph = to_graph(make_fx(lambda x: dist.all_gather([x + 1, x + 2], x))(torch.ones(4)))
    assert [node.collective for node in graph.nodes if node.collective] == [
        CollectiveCall("all_gather", 32, 2, "0..1")
    ]


@pytest.mark.parametrize("has_values", [True, False])
def test_a_call_that_nothing_can_price_is_not_free_in_silence(tmp_path, has_values):
    def step(x):
        x = functional_collectives.wait_tensor(functional_collectives.broadcast(x, 0, "0"))
        return x @ x

    with fake_world(0, 2):
        module = make_fx(step, tracing_mode="fake")(torch.ones(2, 2))
        for node in [] if has_values else module.graph.nodes:
            node.meta.clear()
        graph = to_graph(module)
    estimator = Estimator.load(write_estimator(tmp_path / "tables", collective_rows()))
    plan = plan_graph(graph, estimator, reorder=True, **HARDWARE)
    steps = [PricedStep([graph], [plan], estimator, CoverageRules())]
    write_assessment(tmp_path, steps, None, origin="", real=None)
    findings = workload_findings(tmp_path, {"ok": True, "headline": ""}, None, {})
    assert any("the step too short" in each.finding for each in findings)


def test_code_that_was_compiled_again_is_no_part_of_the_step(tmp_path):
    for index, frame in enumerate([(0, 0), (1, 0), (0, 0), (0, 1)]):
        write_graph(GraphOf(rank=0, index=index, frame=frame, nodes=[]), tmp_path / f"{index}.json")
    step, again = lowest_rank_graphs([tmp_path])
    assert ([graph.index for graph in step], again) == ([0, 1, 2], [tmp_path / "3.json"])


def test_filling_takes_symbolic_sizes(tmp_path):
    module = make_fx(lambda x: x.new_ones(x.shape[0] * 2), tracing_mode="symbolic")(torch.ones(3))
    given = write_estimator(tmp_path / "given", collective_rows(device=cpu_name()))
    folders = given, tmp_path / "filled", tmp_path / "raw"
    (outcome,) = fill_gaps(
        [to_graph(module)], *folders, rules=CoverageRules(), ranks_per_node=None
    ).outcomes
    assert outcome["time_us"] > 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_op_that_kills_its_process_costs_only_its_own_time(tmp_path, monkeypatch):
    monkeypatch.setattr(ops, "_prepare", lambda op, _: partial(os._exit, 9) if op else list)
    rank = SimpleNamespace(device=torch.device("cpu"), scratch=tmp_path)
    ops.run_ops(SimpleNamespace(ops=[False, True, False]), rank)
    results = json.loads((tmp_path / "ops.json").read_text())
    assert [list(result) for result in results] == [["times_us"], ["error"], ["times_us"]]


@pytest.mark.parametrize("decompose", [False, True])
def test_filling_covers_the_graph_and_the_scheduler_hides_communication(tmp_path, decompose):
    graph = export_graph(GraphExport(model=TINY, decompose=decompose), 0, 2)
    given = write_estimator(
        tmp_path / "given", collective_rows(collective="all_gather", device=cpu_name())
    )

    def fill():
        return fill_gaps(
            [graph],
            given,
            tmp_path / "filled",
            tmp_path / "raw",
            rules=CoverageRules(),
            ranks_per_node=None,
        )

    filling, estimator = fill(), Estimator.load(tmp_path / "filled")
    plan = plan_graph(graph, estimator, reorder=True, **HARDWARE)
    step = PricedStep([graph], [plan], estimator, CoverageRules())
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
    graph = export_graph(GraphExport(model=TINY), 0, 2)
    filling = fill_gaps(
        [graph],
        given,
        tmp_path / "filled",
        tmp_path / "raw",
        rules=CoverageRules(),
        ranks_per_node=None,
    )
    assert filling.table().not_run.str.contains("the estimator is for Some Other GPU").all()
    assert not (tmp_path / "raw").exists()
