import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treering.chipsim.all_reduce import all_reduce
from treering.chipsim.chip import Chip
from treering.chipsim.hops import FabricPath, simulate_hops, transfer
from treering.chipsim.layout import Address, FabricError
from treering.config.fabric import FabricSpec
from treering.config.hops import Flow, Hops

# The first four PEs stand in one row.
PE_0 = Address(0, 0, 0)
PE_1 = Address(0, 0, 1)
PE_2 = Address(0, 0, 2)
PE_3 = Address(0, 0, 3)
PE_IN_NEXT_CUBE = Address(0, 1, 0)

# A port takes 5 ns at each end, a hop 9 ns and a die crossing 8 ns.
WIRE_NS = {
    "h1_intra_horizontal": 5 + 9 + 5,
    "h2_intra_vertical": 5 + 9 + 5,
    "h3_inter_cube_horizontal": 5 + 3 * 9 + 8 + 5,
    "h4_inter_cube_vertical": 5 + 9 + 8 + 5,
}


def closed_form_ns(hop, path, size_bytes):
    """The formulas of docs/hops.md for an idle fabric."""
    if path == "ipcq":
        return 158 + WIRE_NS[hop] + size_bytes / 16 + size_bytes / 512
    return 240 + 2 * WIRE_NS[hop] + size_bytes / 16


def test_the_80_default_points_match_the_closed_form():
    points = list(simulate_hops(Hops(), FabricSpec()))
    assert len(points) == 80
    for point in points:
        expected_ns = closed_form_ns(point["hop"], point["path"], point["size_bytes"])
        assert point["total_ns"] == pytest.approx(expected_ns, rel=1e-9)
        assert point["origin"] == "simulated"


def test_a_simulation_repeats_exactly():
    assert list(simulate_hops(Hops(), FabricSpec())) == list(simulate_hops(Hops(), FabricSpec()))


def test_two_flows_on_one_link_each_get_half_of_it():
    chip = Chip(FabricSpec(link_GBs=32))
    data = bytes(2**18)
    end_times_ns = chip.run(
        {"first": chip.store(PE_0, PE_2, "x", data), "second": chip.store(PE_1, PE_3, "x", data)}
    )
    assert len(data) / end_times_ns["first"] == pytest.approx(32 / 2, rel=0.02)
    assert len(data) / end_times_ns["second"] == pytest.approx(32 / 2, rel=0.02)


def test_background_traffic_slows_only_what_shares_its_links():
    def time_ns(*flows):
        return transfer(FabricSpec(), PE_0, PE_2, 65536, FabricPath.RAW, background=flows).total_ns

    same_direction = Flow(source=list(PE_1), target=list(PE_3), size=65536)
    opposite_direction = Flow(source=list(PE_3), target=list(PE_1), size=65536)
    idle_ns = time_ns()
    assert time_ns(same_direction) > 1.2 * idle_ns
    assert time_ns(opposite_direction) == idle_ns


def test_a_sender_stalls_when_its_credits_run_out():
    def stream(slots, messages):
        return transfer(FabricSpec(slots=slots), PE_0, PE_1, 1024, FabricPath.IPCQ, messages)

    assert stream(slots=4, messages=4).stall_ns == 0
    assert stream(slots=4, messages=8).stall_ns > 0
    assert stream(slots=1, messages=8).total_ns > stream(slots=4, messages=8).total_ns


def test_a_message_larger_than_its_slots_arrives_in_pieces():
    spec = FabricSpec(grow_slots=False, slot_bytes=256, slots=2)
    assert transfer(spec, PE_0, PE_1, 10_001, FabricPath.IPCQ).stall_ns > 0


@pytest.mark.parametrize(
    ("change", "path", "added_ns"),
    [
        ({"hop_ns": 10}, FabricPath.IPCQ, 3),
        ({"die_crossing_ns": 18}, FabricPath.RAW, 20),
        ({"hbm_access_ns": 150}, FabricPath.RAW, 100),
        ({"hbm_access_ns": 150}, FabricPath.IPCQ, 50),
        ({"link_GBs": 16}, FabricPath.IPCQ, 2 * 4096 / 32),
        ({"hbm_GBs": 16}, FabricPath.RAW, 2 * 4096 / 32),
        ({"die_link_GBs": 8}, FabricPath.RAW, 4096 / 8 - 4096 / 32),
        ({"bookkeeping_ns": 5}, FabricPath.RAW, 0),
    ],
)
def test_a_parameter_moves_the_result_as_expected(change, path, added_ns):
    before = transfer(FabricSpec(), PE_0, PE_IN_NEXT_CUBE, 4096, path)
    after = transfer(FabricSpec(**change), PE_0, PE_IN_NEXT_CUBE, 4096, path)
    assert after.total_ns - before.total_ns == pytest.approx(added_ns)


def test_a_deadlock_says_who_waits_for_whom():
    chip = Chip(FabricSpec(slots=1, slot_bytes=4))
    kernels = {"first": chip.send(PE_0, PE_1, bytes(8)), "second": chip.send(PE_1, PE_0, bytes(8))}
    with pytest.raises(FabricError, match=r"PE \(0, 0, 0\) waits for a credit from PE \(0, 0, 1\)"):
        chip.run(kernels)


@pytest.mark.parametrize(
    ("settings", "target", "cause"),
    [
        ({"packages": 2}, [1, 0, 0], "different packages"),
        ({"queues": "neighbours"}, [0, 0, 2], "not neighbours"),
        ({}, [0, 0, 0], "to itself"),
    ],
)
def test_what_the_fabric_cannot_serve_is_refused(settings, target, cause):
    hops = Hops(pairs={"pair": {"source": [0, 0, 0], "target": target}})
    with pytest.raises(FabricError, match=cause):
        list(simulate_hops(hops, FabricSpec(**settings)))


@given(
    world_size=st.integers(2, 12),
    elements=st.integers(1, 200),
    algorithm=st.sampled_from(["Ring", "Tree"]),
    slots=st.integers(1, 3),
)
def test_all_reduces_give_the_right_sums(world_size, elements, algorithm, slots):
    inputs = np.random.default_rng(elements).integers(-1000, 1000, (world_size, elements))
    results, _ = all_reduce(FabricSpec(slots=slots, slot_bytes=64), list(inputs), algorithm)
    assert len(results) == world_size
    for result in results:
        np.testing.assert_array_equal(result, inputs.sum(axis=0))
