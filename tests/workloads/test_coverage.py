"""The metrics M1 to M5, computed from plain records."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treering import coverage_report
from treering.workloads.coverage import RATE_KEYS

OUTCOMES = ["hit", "zero_cost", "accepted_miss", "partial", "miss"]
COUNT_KEYS = {
    "m2": ("m2_fused_hit", "m2_fused_total"),
    "m3": ("m3_fused_hit_no_zc", "m3_fused_total_no_zc"),
    "m4": ("m4_hit_shapes", "m4_total_shapes"),
}


def record(op, outcome, shapes=(), latency_s=1e-5):
    return {
        "func_name": f"aten.{op}.default",
        "outcome": outcome,
        "shapes": list(shapes),
        "analytic_latency_s": latency_s,
        "miss_reason": None,
    }


def rate(report, metric):
    return report[metric][RATE_KEYS[metric]]


def test_the_reference_cases(corpus):
    cases = json.loads((corpus / "coverage_cases.json").read_text())
    assert cases
    for case in cases:
        report = coverage_report(case["records"], case["fused_groups"])
        assert report.pop("m5") == pytest.approx(case["expected"].pop("m5"), rel=1e-9)
        assert report == case["expected"], case["name"]


@pytest.mark.parametrize(
    ("calls", "groups", "metric", "covered", "total"),
    [
        ("mm:hit view:zero_cost add:hit", {"g": ["aten.mm", "aten.view"]}, "m3", 2, 2),
        (
            "mm:hit view:zero_cost t:zero_cost",
            {"g": ["aten.mm", "aten.view", "aten.t"]},
            "m3",
            1,
            1,
        ),
        ("mm:miss view:zero_cost add:hit", {"g": ["aten.mm", "aten.view"]}, "m3", 1, 2),
        ("view:zero_cost add:miss", {"g": ["aten.view"]}, "m3", 0, 1),
        ("mm:hit mm:zero_cost add:miss", None, "m3", 1, 2),
        ("mm:hit mm:miss", None, "m4", 0, 1),
        ("addmm:miss add:hit", {"A": ["aten.add"], "B": ["aten.addmm"]}, "m2", 1, 2),
        ("addmm:miss add:hit", {"B": ["aten.addmm"], "A": ["aten.add"]}, "m2", 1, 2),
    ],
)
def test_the_corrections_to_the_original_metrics(calls, groups, metric, covered, total):
    records = [record(*call.split(":")) for call in calls.split()]
    section = coverage_report(records, groups)[metric]
    covered_key, total_key = COUNT_KEYS[metric]
    assert section[covered_key] == covered
    assert section[total_key] == total


def test_a_worked_example():
    hits = [record("mm", "hit", [[2]], latency_s=1e-5)] * 9
    miss = record("mm", "miss", [[4]], latency_s=9e-5)
    view = record("view", "zero_cost", latency_s=0)
    report = coverage_report([*hits, miss, view])
    assert rate(report, "m1") == pytest.approx(10 / 11)
    assert rate(report, "m2") == pytest.approx(1 / 2)
    assert rate(report, "m3") == 0
    assert rate(report, "m4") == pytest.approx(1 / 2)
    assert rate(report, "m5") == pytest.approx(90 / 180)
    assert report["misses"][0]["reason"] == "unknown"


ops = st.sampled_from(["mm", "add", "addmm", "view"])
shapes = st.lists(st.lists(st.integers(0, 2), max_size=2), max_size=2)
any_record = st.builds(record, ops, st.sampled_from(OUTCOMES), shapes, st.floats(0, 1e3))
group_names = st.sampled_from(["", "a", "b", "aten.mm.default"])
any_groups = st.dictionaries(group_names, st.lists(ops.map("aten.{}".format)))


@given(st.lists(any_record), any_groups)
def test_every_rate_lies_within_0_and_1(records, groups):
    report = coverage_report(records, groups)
    for metric in RATE_KEYS:
        assert 0 <= rate(report, metric) <= 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"outcome": "maybe"}, "the outcome 'maybe'; expected one of hit, zero_cost"),
        ({"analytic_latency_s": None}, "the analytic_latency_s None"),
        ({"shapes": [2, 3]}, "the shapes"),
        ({"func_name": None}, "the func_name"),
    ],
)
def test_a_bad_record_is_named(fault, words):
    with pytest.raises(ValueError, match=f"record 1 has {words}"):
        coverage_report([record("mm", "hit"), record("mm", "miss") | fault])


def test_records_from_pandas_give_plain_json():
    missed = record("mm", "miss", np.array([[2, 3]]), np.float32(1)) | {"miss_reason": np.nan}
    report = json.loads(json.dumps(coverage_report([missed])))
    assert report["misses"][0]["reason"] == "unknown"


def test_a_group_may_be_one_prefix_without_a_list():
    report = coverage_report([record("mm", "miss"), record("add", "hit")], {"g": "aten.mm"})
    assert report["m2"]["m2_fused_total"] == 2
