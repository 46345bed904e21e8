import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treering import coverage_report
from treering.workloads.coverage import RATES

OUTCOMES = ["hit", "zero_cost", "accepted_miss", "partial", "miss"]


def record(name, outcome, shapes=(), latency=1e-5):
    return {
        "func_name": f"aten.{name}.default",
        "outcome": outcome,
        "shapes": list(shapes),
        "analytic_latency_s": latency,
        "miss_reason": None,
    }


def test_the_reference_cases(corpus):
    cases = json.loads((corpus / "coverage_cases.json").read_text())
    assert cases
    for case in cases:
        report = coverage_report(case["records"], case["fused_groups"])
        assert report.pop("m5") == pytest.approx(case["expected"].pop("m5"), rel=1e-9)
        assert report == case["expected"], case["name"]


@pytest.mark.parametrize(
    ("calls", "groups", "metric", "counts"),
    [
        ("mm:hit view:zero_cost add:hit", {"g": ["aten.mm", "aten.view"]}, "m3", [2, 2]),
        (
            "mm:hit view:zero_cost t:zero_cost",
            {"g": ["aten.mm", "aten.view", "aten.t"]},
            "m3",
            [1, 1],
        ),
        ("mm:miss view:zero_cost add:hit", {"g": ["aten.mm", "aten.view"]}, "m3", [1, 2]),
        ("view:zero_cost add:miss", {"g": ["aten.view"]}, "m3", [0, 1]),
        ("mm:hit mm:zero_cost add:miss", None, "m3", [1, 2]),
        ("mm:hit mm:miss", None, "m4", [0, 1]),
        ("addmm:miss add:hit", {"A": ["aten.add"], "B": ["aten.addmm"]}, "m2", [1, 2]),
        ("addmm:miss add:hit", {"B": ["aten.addmm"], "A": ["aten.add"]}, "m2", [1, 2]),
    ],
)
def test_the_corrections_to_the_original_metrics(calls, groups, metric, counts):
    report = coverage_report([record(*call.split(":")) for call in calls.split()], groups)
    assert list(report[metric].values())[:2] == counts


def test_a_worked_example():
    report = coverage_report(
        [record("mm", "hit", [[2]])] * 9
        + [record("mm", "miss", [[4]], 9e-5), record("view", "zero_cost", latency=0)]
    )
    assert [report[name][rate] for name, rate in RATES.items()] == pytest.approx(
        [10 / 11, 1 / 2, 0, 1 / 2, 0.5]
    )
    assert report["misses"][0]["reason"] == "unknown"


names = st.sampled_from(["mm", "add", "addmm", "view"])
records = st.builds(
    record,
    names,
    st.sampled_from(OUTCOMES),
    st.lists(st.lists(st.integers(0, 2), max_size=2), max_size=2),
    st.floats(0, 1e3),
)


@given(
    st.lists(records), st.dictionaries(st.text(max_size=2), st.lists(names.map("aten.{}".format)))
)
def test_every_rate_lies_within_0_and_1(calls, groups):
    report = coverage_report(calls, groups)
    assert all(0 <= report[name][rate] <= 1 for name, rate in RATES.items())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"outcome": "maybe"}, "the unknown outcome 'maybe'"),
        ({"analytic_latency_s": None}, "the latency None"),
        ({"shapes": [2, 3]}, "the shapes"),
        ({"func_name": None}, "the func_name"),
    ],
)
def test_a_bad_record_is_named(fault, words):
    with pytest.raises(ValueError, match=f"record 1 has {words}"):
        coverage_report([record("mm", "hit"), record("mm", "miss") | fault])


def test_records_from_pandas_and_a_lone_prefix():
    missed = record("mm", "miss", np.array([[2, 3]]), np.float32(1)) | {"miss_reason": np.nan}
    report = coverage_report([missed, record("add", "hit")], {"g": "aten.mm"})
    assert json.loads(json.dumps(report))["misses"][0]["reason"] == "unknown"
    assert report["m2"]["m2_fused_total"] == 2
