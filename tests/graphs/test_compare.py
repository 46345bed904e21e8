"""The SPMD check on graphs that are written node by node, without torch."""

import json

import pytest

from treering import InputError, compare_graphs
from treering.graphs.format import GraphOf, Node, write_graph


def chain(steps, rank, groups=None):
    """A graph in which each node reads the one before it.

    A step is the name of an op, or the name of one of `groups` for an all-reduce on it.
    """
    groups = groups or {}
    nodes = [Node("x", "placeholder", "x")]
    for index, step in enumerate(steps):
        target = step
        args = {"self": {"node": nodes[-1].name}}
        if step in groups:
            target = "all_reduce"
            args["group_name"] = {"group": step}
        nodes.append(Node(f"n{index}", "call_function", target, args, source=f"model.py:{index}"))
    return GraphOf(rank=rank, groups=groups, nodes=nodes)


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
    longer = [*usual[:2500], "sin", *usual[2500:]]
    report = compare(chain(longer, 0), chain(usual, 1), chain(usual, 2))
    difference = report.variants[1].difference
    assert report.odd_ranks == [0]
    assert difference.lines == ["+ n2500 = sin(n2499)"]
    assert difference.source == "model.py:2500"
    assert len(str(report)) < 500


def test_a_node_inserted_into_every_layer_is_counted_once_for_each(compare):
    layer = ["view", "view", "mm", "view", "add"] * 3
    report = compare(chain(layer * 300, 0), chain([*layer, "sin"] * 300, 1))
    assert report.variants[1].difference.changes == 300


@pytest.mark.parametrize(
    ("names_of_ranks", "odd_ranks"),
    [
        pytest.param(["ac", "ad", "bc", "bd"], [], id="a mesh"),
        pytest.param(["ab", "ba", "ab", "ab"], [1], id="another order"),
        pytest.param(["a", "a", "b", "a"], [2], id="alone with its name"),
        pytest.param(["0", "1"], [1], id="not the default group"),
    ],
)
def test_groups_whose_members_are_unknown_are_judged_by_name(compare, names_of_ranks, odd_ranks):
    graphs = [chain(names, rank, dict.fromkeys(names)) for rank, names in enumerate(names_of_ranks)]
    assert compare(*graphs).odd_ranks == odd_ranks


def test_without_a_majority_it_says_so(compare):
    assert "No graph has a majority" in str(compare(chain(["a"], 0), chain(["b"], 1)))


def all_reduces_on(*group_of_rank):
    return [chain(["g"], rank, {"g": group}) for rank, group in enumerate(group_of_rank)]


def test_groups_of_different_spacing_pass_if_they_fit_together(compare):
    assert compare(*all_reduces_on("0..3/3", "1..2", "1..2", "0..3/3")).ok


def test_groups_of_equal_spacing_fail_if_they_do_not_fit_together(compare):
    assert compare(*all_reduces_on("0..1", "1..2", "2..3", "2..3")).odd_ranks == [1]


def test_pipeline_stages_may_differ_but_their_shared_collectives_may_not(compare):
    groups = {"world": "0..3"}
    rank_sets = [[0, 1], [2, 3]]
    first_stage = [chain(["a", "world"], rank, groups) for rank in (0, 1)]
    second_stage = [chain(["b", "world"], rank, groups) for rank in (2, 3)]
    without_collective = [chain(["b"], rank) for rank in (2, 3)]
    assert not compare(*first_stage, *second_stage).ok
    assert compare(*first_stage, *second_stage, rank_sets=rank_sets).ok
    assert "would hang" in str(compare(*first_stage, *without_collective, rank_sets=rank_sets))


def test_two_graphs_of_one_rank_are_refused(compare):
    with pytest.raises(InputError, match="is a graph of rank 0, and so is"):
        compare(chain(["a"], 0), chain(["a"], 0))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "no format_version"),
        ({"format_version": 9}, "upgrade"),
        ({"format_version": 1, "nodes": [{}]}, "node 0 is damaged"),
        ({"format_version": 1, "groups": {"0": "all"}, "nodes": []}, "not lists of ranks"),
    ],
)
def test_a_bad_file_is_named(write, content, cause):
    with pytest.raises(InputError, match=cause):
        compare_graphs([write(json.dumps(content))])


@pytest.mark.parametrize(
    ("target", "is_communication", "is_eager"),
    [
        ("c10d.allreduce_.default", True, True),
        ("_c10d_functional.all_reduce.default", True, False),
        ("c10d_functional.all_reduce.default", True, False),
        ("_c10d_functional.wait_tensor.default", False, False),
        ("_c10d_functional._wrap_tensor_autograd.default", False, False),
        ("symm_mem._async_input_mm.default", False, False),
        ("torch.distributed.distributed_c10d.all_reduce", True, False),
        ("torch.distributed.distributed_c10d.get_rank", False, False),
        ("aten.gather.default", False, False),
    ],
)
def test_a_node_knows_whether_it_communicates(target, is_communication, is_eager):
    node = Node("node", "call_function", target)
    assert node.is_communication == is_communication
    assert node.is_eager_collective == is_eager
