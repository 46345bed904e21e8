import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treering.chipsim.all_reduce import all_reduce
from treering.chipsim.chip import Chip
from treering.chipsim.hops import simulate_hops, transfer
from treering.chipsim.layout import Address, FabricError
from treering.config.fabric import FabricSpec
from treering.config.hops import Flow, Hops

A, B, C, D = (Address(0, 0, pe) for pe in range(4))
EAST = Address(0, 1, 0)
WIRE_NS = {"h1": 5 + 9 + 5, "h2": 5 + 9 + 5, "h3": 5 + 3 * 9 + 8 + 5, "h4": 5 + 9 + 8 + 5}


def test_the_80_default_points_match_the_closed_form_on_every_run():
    points = list(simulate_hops(Hops(), FabricSpec()))
    assert (len(points), points) == (80, list(simulate_hops(Hops(), FabricSpec())))
    for point in points:
        wire, size = WIRE_NS[point["hop"][:2]], point["size_bytes"]
        closed = (
            158 + wire + size / 16 + size / 512
            if point["path"] == "ipcq"
            else 240 + 2 * wire + size / 16
        )
        assert (point["total_ns"], point["origin"]) == (
            pytest.approx(closed, rel=1e-9),
            "simulated",
        )


def test_two_flows_on_one_link_each_get_half_of_it():
    chip, size = Chip(FabricSpec()), 1 << 18
    ends = chip.run(
        {"a": chip.store(A, C, "x", bytes(size)), "b": chip.store(B, D, "x", bytes(size))}
    )
    assert [size / end for end in ends.values()] == pytest.approx([16, 16], rel=0.02)


def test_background_traffic_slows_only_what_shares_its_links():
    def time_ns(*flows):
        return transfer(
            FabricSpec(),
            A,
            C,
            65536,
            "raw",
            background=[Flow(source=list(s), target=list(t), size=65536) for s, t in flows],
        ).total_ns

    assert time_ns((B, D)) > 1.2 * time_ns()
    assert time_ns((D, B)) == time_ns()


def test_a_sender_stalls_when_its_credits_run_out():
    def stream(slots, messages):
        return transfer(FabricSpec(slots=slots), A, B, 1024, "ipcq", messages)

    assert stream(4, 4).stall_ns == 0 < stream(4, 8).stall_ns
    assert stream(1, 8).total_ns > stream(4, 8).total_ns


def test_a_message_larger_than_its_slots_arrives_in_pieces():
    assert (
        transfer(
            FabricSpec(grow_slots=False, slot_bytes=256, slots=2), A, B, 10_001, "ipcq"
        ).stall_ns
        > 0
    )


@pytest.mark.parametrize(
    ("change", "path", "added_ns"),
    [
        ({"hop_ns": 10}, "ipcq", 3),
        ({"die_crossing_ns": 18}, "raw", 20),
        ({"hbm_access_ns": 150}, "raw", 100),
        ({"hbm_access_ns": 150}, "ipcq", 50),
        ({"link_GBs": 16}, "ipcq", 2 * 4096 / 32),
        ({"hbm_GBs": 16}, "raw", 2 * 4096 / 32),
        ({"die_link_GBs": 8}, "raw", 4096 / 8 - 4096 / 32),
        ({"bookkeeping_ns": 5}, "raw", 0),
    ],
)
def test_a_parameter_moves_the_result_as_expected(change, path, added_ns):
    before, after = (
        transfer(FabricSpec(**each), A, EAST, 4096, path).total_ns for each in ({}, change)
    )
    assert after - before == pytest.approx(added_ns)


def test_a_deadlock_says_who_waits_for_whom():
    chip = Chip(FabricSpec(slots=1, slot_bytes=4))
    with pytest.raises(FabricError, match=r"PE \(0, 0, 0\) waits for a credit from PE \(0, 0, 1\)"):
        chip.run({"a": chip.send(A, B, bytes(8)), "b": chip.send(B, A, bytes(8))})


@pytest.mark.parametrize(
    ("spec", "target", "cause"),
    [
        ({"packages": 2}, [1, 0, 0], "different packages"),
        ({"queues": "neighbours"}, [0, 0, 2], "not neighbours"),
        ({}, [0, 0, 0], "to itself"),
    ],
)
def test_what_the_topology_cannot_serve_is_refused(spec, target, cause):
    with pytest.raises(FabricError, match=cause):
        list(
            simulate_hops(
                Hops(pairs={"p": {"source": [0, 0, 0], "target": target}}), FabricSpec(**spec)
            )
        )


@given(
    st.integers(2, 12), st.integers(1, 200), st.sampled_from(["Ring", "Tree"]), st.integers(1, 3)
)
def test_all_reduces_give_the_right_sums(ranks, elements, algorithm, slots):
    inputs = np.random.default_rng(elements).integers(-1000, 1000, (ranks, elements))
    results, _ = all_reduce(FabricSpec(slots=slots, slot_bytes=64), list(inputs), algorithm)
    assert (np.array(results) == inputs.sum(axis=0)).all()
