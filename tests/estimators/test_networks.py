"""Collectives across nodes: from a description, from other node counts, and from both."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import network_accuracy
from support.estimators import collective_rows, write_estimator
from treering import CollectiveModel
from treering.core.findings import read_findings
from treering.core.vocabulary import COLLECTIVES, bus_factor
from treering.estimators.network_prior_fit import fit_network_prior, list_systems, read_curves
from treering.hardware.gpus import known_gpus

MIB = 2**20
GIB = 2**30
SIZES = [4**power for power in range(3, 18)]  # 64 B to 16 GiB.
H100 = {"gpu": "h100_sxm", "gpus_per_node": 8, "nics_per_node": 8, "nic_gbps": 400}
SLOW_CARDS = H100 | {"nics_per_node": 4, "nic_gbps": 100}

groups = st.builds(
    lambda count, stride: range(0, count * stride, stride),
    count=st.integers(2, 20) | st.sampled_from([64, 1000]),
    stride=st.sampled_from([1, 2, 3, 8, 64]),
)


def ask(model, collective, ranks, size_bytes=16 * GIB):
    return model.predict(collective, world_size=len(ranks), size_bytes=size_bytes, ranks=ranks)


def time_us(cluster, *question):
    return ask(CollectiveModel.for_cluster(cluster), *question).time_us


def busbw_GBs(model, collective, ranks):
    answer = ask(model, collective, ranks)
    return bus_factor(collective, len(ranks)) * 16 * GIB / answer.time_us / 1e3


def ring_rows(nodes, GBs=40, collective="all_gather"):
    """Points of a ring on nodes of 8 ranks, which takes 5 µs for each step."""
    ranks = 8 * nodes
    rate = GBs / bus_factor(collective, ranks)
    return collective_rows(5 * ranks, rate, collective, ranks, nodes, SIZES)


@given(
    collective=st.sampled_from(COLLECTIVES),
    ranks=groups,
    nvlink_GBs=st.sampled_from([50, 300, 449, 900]),
    nic_gbps=st.sampled_from([10, 69, 200, 800]),
    nics_per_node=st.integers(1, 8),
    gpus_per_node=st.sampled_from([1, 4, 8]),
    nvlink_domain_nodes=st.sampled_from([1, 18]),
    factor=st.sampled_from([1.01, 2]),
)
def test_a_faster_link_never_makes_a_call_slower(collective, ranks, nvlink_GBs, factor, **node):
    cluster = {"gpu": {"nvlink_GBs": nvlink_GBs}, **node}
    model = CollectiveModel.for_cluster(cluster)
    for change in (
        {"gpu": {"nvlink_GBs": nvlink_GBs * factor}},
        {"nic_gbps": node["nic_gbps"] * factor},
        {"nics_per_node": node["nics_per_node"] + 1},
    ):
        faster = CollectiveModel.for_cluster(cluster | change)
        for size in SIZES:
            before = ask(model, collective, ranks, size)
            assert ask(faster, collective, ranks, size).time_us <= before.time_us


@given(
    gpu=st.sampled_from(list(known_gpus())), collective=st.sampled_from(COLLECTIVES), ranks=groups
)
def test_every_gpu_has_curves_that_never_fall(gpu, collective, ranks):
    model = CollectiveModel.for_cluster({"gpu": gpu})
    answers = [ask(model, collective, ranks, size) for size in [0, *SIZES, 2**44]]
    assert (np.diff([answer.time_us for answer in answers]) >= 0).all()
    assert all(0 < answer.low_us <= answer.time_us < answer.high_us for answer in answers)
    assert {answer.basis for answer in answers} == {"built_in"}


@pytest.mark.parametrize(
    ("cluster", "collective", "ranks", "line_GBs"),
    [
        (H100, "all_gather", range(8), 450),
        ({"gpu": "mi300x"}, "all_reduce", range(8), 448),
        ({"gpu": "mi300x"}, "all_reduce", range(2), 448 / 7),
        (SLOW_CARDS, "reduce_scatter", range(256), 4 * 12.5),
        (H100, "all_gather", range(0, 64, 8), 50),
        (SLOW_CARDS, "all_gather", range(0, 64, 8), 4 * 12.5 / 8),
        (SLOW_CARDS, "all_reduce", range(0, 256, 4), 4 * 12.5 / 4),
        (H100, "all_to_all", range(0, 64, 8), 50),
        (H100, "send_recv", [7, 8], 50),
        (H100, "send_recv", [8, 9], 450),
        ({"gpu": "gb200", "nic_gbps": 10}, "all_gather", range(72), 900),
    ],
)
def test_a_large_message_nears_the_rate_of_its_share_of_the_links(
    cluster, collective, ranks, line_GBs
):
    reached_GBs = busbw_GBs(CollectiveModel.for_cluster(cluster), collective, ranks)
    assert 0.6 * line_GBs < reached_GBs < line_GBs


def test_the_interval_ends_at_the_line_rate():
    answer = ask(CollectiveModel.for_cluster(SLOW_CARDS), "all_gather", range(0, 64, 8))
    assert answer.low_us >= 0.9999 * (7 / 8) * 16 * GIB / 6.25e3


def test_a_rack_ends_after_its_last_node():
    rack = {"gpu": "gb200", "nic_gbps": 10}
    assert time_us(rack, "all_reduce", range(76)) > 5 * time_us(rack, "all_reduce", range(72))


def test_a_large_all_reduce_nearly_doubles_past_two_nodes_and_then_stays():
    cluster = H100 | {"nic_gbps": 200}
    on_2, on_4, on_16 = (time_us(cluster, "all_reduce", range(8 * n)) for n in (2, 4, 16))
    assert 1.4 < on_4 / on_2 < 2
    assert 1 < on_16 / on_4 < 1.15


@pytest.mark.parametrize(
    ("collective", "growth"), [("all_reduce", 1.4), ("all_gather", 8), ("all_to_all", 8)]
)
def test_only_a_tree_keeps_its_latency_low_on_eight_times_the_nodes(collective, growth):
    ratio = time_us(H100, collective, range(4096), 8) / time_us(H100, collective, range(512), 8)
    assert ratio == pytest.approx(growth, rel=0.1)


def test_a_range_and_a_list_of_ranks_get_one_answer():
    for ranks in (range(3, 40, 3), range(0, 64, 16), range(15, -1, -1)):
        assert time_us(H100, "all_gather", ranks) == time_us(H100, "all_gather", list(ranks))


def test_ranks_that_do_not_fit_the_described_nodes_are_refused():
    with pytest.raises(ValueError, match="16 ranks do not fit 1 node with gpus_per_node: 8"):
        CollectiveModel.for_cluster(H100).predict("reduce", world_size=16, size_bytes=8, nodes=1)


@pytest.mark.parametrize(
    ("cluster", "collective", "world_size", "words"),
    [
        (H100, "all_reduce", 16_384, "far from the data"),
        (H100, "broadcast", 8, "has seen no broadcast"),
        ({"gpu": "h100_sxm"}, "all_reduce", 16, "nic_gbps: 400"),
    ],
)
def test_a_described_answer_says_what_it_lacks(cluster, collective, world_size, words):
    assert words in ask(CollectiveModel.for_cluster(cluster), collective, range(world_size)).source


@pytest.fixture(scope="module")
def two_nodes():
    return CollectiveModel.fit(pd.DataFrame(ring_rows(2)))


@pytest.mark.parametrize("size_bytes", [1024, 16 * GIB])
def test_a_ring_on_two_nodes_predicts_one_on_sixteen(two_nodes, size_bytes):
    answer = ask(two_nodes, "all_gather", range(128), size_bytes)
    true_us = 5 * 128 + size_bytes * (127 / 128) / 40e3
    assert answer.time_us == pytest.approx(true_us, rel=0.15)
    assert answer.low_us < true_us < answer.high_us


def test_an_answer_far_from_the_measured_nodes_says_so_and_is_less_sure(two_nodes):
    near = ask(two_nodes, "all_gather", range(32))
    far = ask(two_nodes, "all_gather", range(4096))
    assert near.source == "scaled from 16 ranks on 2 nodes"
    assert "far from the data" in far.source
    assert far.high_us / far.low_us > near.high_us / near.low_us


def test_measurements_narrow_a_description_for_other_collectives_too():
    described = ask(CollectiveModel.for_cluster(SLOW_CARDS), "all_reduce", range(64), 8)
    model = CollectiveModel.fit(pd.DataFrame(ring_rows(2)), cluster=SLOW_CARDS)
    narrowed = ask(model, "all_reduce", range(64), 8)
    assert narrowed.basis == "corrected"
    assert narrowed.high_us / narrowed.low_us < 0.6 * described.high_us / described.low_us


def test_measurements_overrule_a_wrong_description():
    model = CollectiveModel.fit(pd.DataFrame(ring_rows(2, GBs=10)), cluster=H100)
    assert busbw_GBs(model, "reduce_scatter", range(64)) == pytest.approx(10, rel=0.15)


def test_one_small_message_leaves_the_described_bandwidth():
    model = CollectiveModel.fit(pd.DataFrame(ring_rows(2)[:1]), cluster=SLOW_CARDS)
    assert ask(model, "all_gather", range(16)).basis == "extrapolated"
    assert 35 < busbw_GBs(model, "all_gather", range(16)) < 50


def test_a_sweep_with_one_rank_on_each_node_had_a_whole_card_and_a_job_has_not():
    GBs = 11 / bus_factor("all_gather", 4)
    rows = collective_rows(40, GBs, "all_gather", world_size=4, nodes=4, sizes=SIZES)
    model = CollectiveModel.fit(pd.DataFrame(rows), cluster=SLOW_CARDS)
    assert busbw_GBs(model, "all_gather", range(32)) == pytest.approx(4 * 11, rel=0.1)
    assert busbw_GBs(model, "all_gather", range(0, 32, 8)) == pytest.approx(11 / 2, rel=0.1)


@pytest.mark.parametrize(
    ("GBs_on_eight", "code"),
    [(40, "collective_scaling_accuracy"), (10, "collective_scaling_inaccurate")],
)
def test_a_build_leaves_out_whole_node_counts(tmp_path, GBs_on_eight, code):
    large = [row for row in ring_rows(2) + ring_rows(8, GBs_on_eight) if row["size_bytes"] >= GIB]
    folder = write_estimator(tmp_path, large)
    accuracy = pd.read_csv(folder / "accuracy.csv").set_index("kind").loc["node_count"]
    assert accuracy.answered == len(large)
    assert code in [finding.code for finding in read_findings(folder / "findings.csv")]


def test_the_prior_learns_the_loss_that_its_systems_share(tmp_path):
    rows = pd.DataFrame(row | {"system": name} for name in "abc" for row in ring_rows(2, 30)[-3:])
    rows.assign(**SLOW_CARDS).to_csv(tmp_path / "curves.csv")
    systems = list_systems(read_curves([tmp_path / "curves.csv"]))
    prior = fit_network_prior(list(systems.values()))
    model = CollectiveModel.fit(rows.head(0), cluster=SLOW_CARDS, network_prior=prior)
    assert 30 < busbw_GBs(model, "all_gather", range(16)) < 38


def test_the_shipped_prior_fits_the_public_systems_that_are_described(corpus):
    """It has seen them, so this only notices a prior that no longer suits the formulas."""
    errors = []
    for _, system in pd.read_csv(corpus / "curves/multinode.csv").groupby("system"):
        if cluster := network_accuracy.describe(system):
            asked = system[(system.nodes > 1) & (system.size_bytes >= 64 * MIB)]
            points = network_accuracy.score_points(CollectiveModel.for_cluster(cluster), asked)
            errors.append(np.median([point["error"] for point in points]))
    assert np.mean(errors) < 21
