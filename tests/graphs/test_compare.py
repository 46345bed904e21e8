import json

import pytest

from support import spmd_cases
from treering import InputError, compare_graphs, dump_graph
from treering.bridge.private import fake_world
from treering.graphs.format import GraphOf, Node, write_graph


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
