import pytest

from treering.hardware.placement import (
    GroupExtent,
    count_nodes,
    count_nodes_if_known,
    guess_nodes,
    infer_ranks_per_node,
    may_span_nodes,
    shift_to_rank_zero,
)

ONE_NODE = GroupExtent(world_size=8, nodes=1)
TWO_NODES = GroupExtent(world_size=16, nodes=2)


@pytest.mark.parametrize(
    ("ranks", "nodes"), [(range(8), 1), ([7, 8], 2), ([8, 9], 1), (range(0, 64, 8), 8)]
)
def test_ranks_fill_nodes_in_order(ranks, nodes):
    assert count_nodes(ranks, ranks_per_node=8) == nodes


def test_hosts_count_only_if_every_rank_has_one():
    host_by_rank = {0: "a", 1: "b", 2: "a"}
    assert count_nodes_if_known([0, 1, 2], None, host_by_rank) == 2
    assert count_nodes_if_known([0, 3], None, host_by_rank) is None


def test_a_stated_node_size_comes_before_hosts():
    assert count_nodes_if_known([0, 1], 8, {0: "a", 1: "b"}) == 1


def test_a_shifted_group_keeps_its_spacing():
    assert shift_to_rank_zero([3, 11, 19]) == [0, 8, 16]


def test_only_a_group_that_spanned_nodes_shows_the_size_of_a_node():
    assert infer_ranks_per_node([]) is None
    assert infer_ranks_per_node([ONE_NODE]) is None
    assert infer_ranks_per_node([ONE_NODE, GroupExtent(world_size=10, nodes=10)]) == 8


def test_nodes_are_guessed_only_as_far_as_earlier_groups_show_them():
    assert guess_nodes(range(4), []) is None
    assert guess_nodes(range(4), [ONE_NODE]) == 1
    assert guess_nodes(range(32), [ONE_NODE]) is None
    assert guess_nodes(range(32), [ONE_NODE, TWO_NODES]) == 4


def test_a_node_is_taken_to_hold_eight_ranks_unless_more_were_seen():
    assert not may_span_nodes(range(8), single_node_sizes=[2])
    assert may_span_nodes(range(16), single_node_sizes=[2])
    assert not may_span_nodes(range(16), single_node_sizes=[16])
