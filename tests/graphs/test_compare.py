import json

import pytest
import torch
import torch.distributed as dist
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

from support import spmd_cases
from treering import InputError, compare_graphs, dump_graph
from treering.graphs.format import GraphOf, Node, write_graph
from treering.pytorch.private import fake_world


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, verdicts = tmp_path_factory.mktemp("graphs"), {}
    for rank in range(spmd_cases.WORLD_SIZE):
        with fake_world(rank, spmd_cases.WORLD_SIZE):
            for name, (is_mismatch, graph) in spmd_cases.graphs(
                rank, spmd_cases.mesh(rank)
            ).items():
                dump_graph(graph, folder / name / f"{rank}.json")
                verdicts[name] = is_mismatch
    return {
        name: (is_mismatch, compare_graphs((folder / name).iterdir()))
        for name, is_mismatch in verdicts.items()
    }


def test_every_case_is_judged_right_and_blames_the_odd_rank(reports):
    verdicts = [is_mismatch for is_mismatch, _ in reports.values()]
    assert (verdicts.count(True) >= 15, verdicts.count(False) >= 8) == (True, True)
    assert {name: report.odd_ranks for name, (_, report) in reports.items()} == {
        name: [1] * odd for name, (odd, _) in reports.items()
    }


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("reduce op", 'reduce_op="max"'),
        ("reduce op", "Collectives are affected"),
        ("group", "ranks 1..3/2"),
        ("another op", "Only here: aten.cos.default ×1"),
        ("another op", "No collective differs"),
        ("uneven shards", "uneven shards"),
        ("input strides", "strides [1, 8]"),
        ("own mesh groups", "their own groups"),
        ("slice offsets", "differ in slice offsets"),
        ("index of the own shard", "the index of their shard"),
        ("rank-dependent scale", "differ in constants"),
    ],
)
def test_the_report_explains(reports, case, words):
    assert words in str(reports[case][1])


def by_dynamo(function, x):
    graphs = []
    torch.compiler.reset()
    torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    return graphs[0]


def with_shapes(function, x):
    module = fx.symbolic_trace(function)
    ShapeProp(module).propagate(x)
    return module


def halves(x, swap):
    first, second = x.chunk(2)
    return second - first if swap else first - second


def untyped_cases(rank, row, column):
    """Mismatches, and then harmless differences, that only an argument's name tells apart."""
    odd, ops = int(rank == 1), spmd_cases.ops
    return {
        "root": lambda x: ops.wait_tensor(ops.broadcast(x, odd, "0")),
        "group": lambda x: spmd_cases.reduced(x, column if odd else row),
        "dimension of a method": lambda x: x.sum(odd),
        "dimension of a function": lambda x: torch.softmax(x, odd),
        "sizes": lambda x: x.view(4 + 4 * odd, -1),
        "length of a slice": lambda x: x[: 2 + odd],
        "swapped halves": lambda x: halves(x, odd),
    }, {
        "own group": lambda x: spmd_cases.reduced(x, row),
        "offsets": lambda x: x[rank] + x[:, rank] + x[rank : rank + 1] + x.narrow(0, rank, 1),
        "constants": lambda x: (x * rank).clamp(rank, 9).masked_fill(x == rank, rank),
    }


@pytest.mark.parametrize("trace", [lambda f, _: fx.symbolic_trace(f), with_shapes, by_dynamo])
def test_graphs_without_schemas_are_judged_alike(tmp_path, trace):
    for rank in range(4):
        with fake_world(rank, 4):
            mismatches, harmless = untyped_cases(rank, *spmd_cases.mesh(rank)[:2])
            for name, function in (mismatches | harmless).items():
                dump_graph(trace(function, torch.ones(8, 8)), tmp_path / name / f"{rank}.json")
    assert {own.name: compare_graphs(own.iterdir()).odd_ranks for own in tmp_path.iterdir()} == {
        name: [1] * (name in mismatches) for name in mismatches | harmless
    }


def by_hand(target, *args):
    graph = fx.Graph()
    graph.output(graph.call_function(target, (graph.placeholder("x"), *args)))
    return graph


@pytest.mark.parametrize(
    "build",
    [
        lambda odd: fx.symbolic_trace(nn.Sequential(nn.Softmax(odd))),
        lambda odd: with_shapes(lambda x: x.sum(), torch.ones(2 + odd)),
        lambda odd: by_hand(dist.broadcast, odd),
        lambda odd: by_hand(dist.all_reduce, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM),
        lambda odd: torch.export.export(nn.Linear(2, 2 + odd), (torch.ones(2),)),
        lambda odd: make_fx(lambda x: x.nonzero().sum(odd), tracing_mode="symbolic")(torch.ones(2)),
    ],
)
def test_other_kinds_of_graph(tmp_path, build):
    for rank in range(3):
        dump_graph(build(int(rank == 1)), tmp_path / f"{rank}.json", rank=rank)
    assert compare_graphs(tmp_path.iterdir()).odd_ranks == [1]


def chain(targets, rank, groups=None):
    nodes = [Node("x", "placeholder", "x")]
    for index, target in enumerate(targets):
        args = {"self": {"node": nodes[-1].name}} | (
            {"group_name": {"group": target}} if target in (groups or {}) else {}
        )
        nodes.append(
            Node(
                f"n{index}",
                "call_function",
                "all_reduce" if len(args) > 1 else target,
                args,
                source=f"model.py:{index}",
            )
        )
    return GraphOf(rank=rank, groups=groups or {}, nodes=nodes)


@pytest.fixture
def compare(tmp_path):
    def compare(*graphs, **options):
        paths = [tmp_path / f"{index}.json" for index in range(len(graphs))]
        for graph, path in zip(graphs, paths, strict=True):
            write_graph(graph, path)
        return compare_graphs(paths, **options)

    return compare


def test_one_node_inserted_into_5000_is_one_line_even_on_rank_0(compare):
    usual = ["mm", "add", "relu", "mul"] * 1250
    report = compare(
        chain([*usual[:2500], "sin", *usual[2500:]], 0), chain(usual, 1), chain(usual, 2)
    )
    difference = report.variants[1].difference
    assert (report.odd_ranks, difference.lines, difference.source) == (
        [0],
        ["+ n2500 = sin(n2499)"],
        "model.py:2500",
    )
    assert len(str(report)) < 500


def test_a_node_inserted_into_every_layer_is_counted_once_for_each(compare):
    layer = ["view", "view", "mm", "view", "add"] * 3
    report = compare(chain(layer * 300, 0), chain([*layer, "sin"] * 300, 1))
    assert report.variants[1].difference.changes == 300


@pytest.mark.parametrize(
    ("names", "odd_ranks"),
    [("ac ad bc bd", []), ("ab ba ab ab", [1]), ("a a b a", [2]), ("0 1", [1])],
)
def test_groups_whose_members_are_unknown_are_judged_by_name(compare, names, odd_ranks):
    graphs = [chain(own, rank, dict.fromkeys(own)) for rank, own in enumerate(names.split())]
    assert compare(*graphs).odd_ranks == odd_ranks


def test_without_a_majority_it_says_so(compare):
    assert "No graph has a majority" in str(compare(chain(["a"], 0), chain(["b"], 1)))


def test_unlike_groups_that_fit_together_pass_and_like_ones_that_do_not_fail(compare):
    def ranks(*groups):
        return [chain(["g"], rank, {"g": group}) for rank, group in enumerate(groups)]

    assert compare(*ranks("0..3/3", "1..2", "1..2", "0..3/3")).ok
    assert compare(*ranks("0..1", "1..2", "2..3", "2..3")).odd_ranks == [1]


def test_pipeline_stages_may_differ_but_their_shared_collectives_may_not(compare):
    world = {"w": "0..3"}
    stages = [chain([op, "w"], rank, world) for rank, op in enumerate("aabb")]
    assert not compare(*stages).ok
    assert compare(*stages, rank_sets=[[0, 1], [2, 3]]).ok
    assert "would hang" in str(
        compare(*stages[:2], chain("b", 2), chain("b", 3), rank_sets=[[0, 1], [2, 3]])
    )


def test_bad_files_are_named(compare, write):
    with pytest.raises(InputError, match="is a graph of rank 0, and so is"):
        compare(chain("a", 0), chain("a", 0))
    for content, cause in (
        ("{}", "no format_version"),
        ('{"format_version": 9}', "upgrade"),
        (json.dumps({"format_version": 1, "nodes": [{}]}), "node 0 is damaged"),
    ):
        with pytest.raises(InputError, match=cause):
            compare_graphs([write(content)])
