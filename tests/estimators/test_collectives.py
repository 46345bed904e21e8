import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import collective_accuracy
from support.estimators import collective_rows, write_estimator
from treering import CollectiveModel, Estimator
from treering.cli.main import main
from treering.core.errors import TreeringError
from treering.estimators.accuracy import pge_time_us
from treering.estimators.points import sweep_points
from treering.estimators.prior import shipped_prior
from treering.estimators.prior_fit import fit_prior, fit_shapes
from treering.ops.calls import CollectiveCall
from treering.sweeps.schemas import SUMMARY

TARGETS = {
    "every_second": (2.2, 12.5),
    "three_spread": (5, 20),
    "three_large": (10, 40),
    "down_16x": (10, 40),
    "up_16x": (12, 45),
    "unseen_world": (10, 30),
}


def fit(*rows):
    return CollectiveModel.fit(pd.DataFrame([row for own in rows for row in own]))


def ask(model, size_bytes=2**20, world_size=2, **place):
    return model.predict("all_reduce", world_size=world_size, size_bytes=size_bytes, **place)


def test_each_public_system_is_predicted_by_a_prior_fitted_without_it(corpus):
    scores = collective_accuracy.score_held_out(
        collective_accuracy.read_curves(corpus / "curves/aiconfigurator.csv")
    )
    for setting, (median, p90) in TARGETS.items():
        own = scores.loc[setting]
        assert (own["median"] <= median, own.p90 <= p90, own.answered) == (
            True,
            True,
            own.points,
        ), scores
        assert 0.8 <= own.in_interval <= 0.97


def test_the_shipped_prior_is_what_its_script_fits(corpus):
    fitted = fit_prior(
        fit_shapes(collective_accuracy.read_curves(corpus / "curves/aiconfigurator.csv"))
    )
    for name, shapes in shipped_prior().shapes.items():
        assert np.array(fitted.shapes[name]) == pytest.approx(np.array(shapes), abs=0.05)


@given(
    st.lists(st.tuples(st.integers(1, 2**36), st.floats(0.5, 1e7)), min_size=1, max_size=8),
    st.sampled_from([2, 3, 8, 1024]),
)
def test_a_curve_is_continuous_never_falls_and_has_a_floor(points, world_size):
    model = fit(
        [{**collective_rows()[0], "size_bytes": size, "time_us": time} for size, time in points]
    )
    answers = [
        ask(model, size, world_size) for size in (0, *np.geomspace(1, 2**44, 400).astype(int))
    ]
    times = np.array([answer.time_us for answer in answers])
    assert (np.diff(times) >= -1e-9 * times[1:]).all()
    assert all(0 < answer.low_us <= answer.time_us <= answer.high_us for answer in answers)
    for size, _ in points:
        assert ask(model, 10**6 * size + 1, world_size).time_us == pytest.approx(
            ask(model, 10**6 * size, world_size).time_us, rel=1e-3
        )


def test_the_prior_yields_to_a_slow_network():
    model = fit(collective_rows(300, 0.1, sizes=[2**10, 2**17, 2**24]))
    for size in (0, 2**13, 2**21, 2**30):
        assert ask(model, size).time_us == pytest.approx(300 + size / 100, rel=0.25)


def test_one_wild_repeat_moves_nothing():
    rows = collective_rows()
    assert ask(fit(rows, rows, collective_rows(5000, sizes=[2**20]))).time_us == pytest.approx(
        20 + 2**20 / 1e4, rel=0.03
    )


def test_stalled_sizes_lift_no_other_and_stay_inside_the_interval():
    rows = collective_rows()
    for row in rows[3:6]:
        row["time_us"] = 50_000
    model = fit(rows)
    sound, stalled = (ask(model, row["size_bytes"]) for row in (rows[7], rows[4]))
    assert sound.time_us == pytest.approx(rows[7]["time_us"], rel=0.03)
    assert stalled.time_us < 25 < 50_000 < stalled.high_us
    assert stalled.source == "interpolated at 2 ranks on 1 node (3 sizes left out as stalled)"


def test_the_group_comes_first_then_its_axis_then_its_size():
    groups = [
        collective_rows(t, group=group)
        for t, group in ((100, "0..1"), (120, "2..3"), (900, "0..2/2"))
    ]
    model = fit(collective_rows(20), *groups)
    answers = [ask(model, 16, ranks=ranks) for ranks in ([0, 1], [4, 5], [1, 3], [0, 4])]
    assert [a.time_us for a in answers] == pytest.approx([100, 110, 900, 20], rel=0.15)
    assert [
        word in a.source
        for word, a in zip(
            ["group 0..1", "stride 1", "stride 2", "at 2 ranks"], answers, strict=True
        )
    ] == [True] * 4


def test_all_ranks_hear_one_answer_for_their_own_groups(tmp_path):
    rows = collective_rows(100, group="0..1") + collective_rows(300, group="2..3")
    estimator = Estimator.load(write_estimator(tmp_path, rows))
    assert (
        len(
            {
                estimator.price(CollectiveCall("all_reduce", 64, 2, group))
                for group in ("0..1", "2..3", "6..7")
            }
        )
        == 1
    )


def test_a_group_that_spans_nodes_is_never_priced_quietly_as_one_that_does_not():
    inside, across = (
        collective_rows(20, world_size=8),
        collective_rows(80, 2, world_size=8, nodes=2),
    )
    guess = ask(fit(inside), world_size=8, nodes=2)
    assert ("no network was measured" in guess.source, guess.high_us > 10 * guess.time_us) == (
        True,
        True,
    )
    assert "likely too high" in ask(fit(across), world_size=8, nodes=1).source
    assert "if these ranks span nodes" in ask(fit(inside), world_size=64).source
    assert ask(fit(inside, across), world_size=8, nodes=2).time_us == pytest.approx(
        80 + 2**20 / 2e3, rel=0.02
    )


def test_waiting_gives_way_to_a_sweep_and_is_named_without_one():
    waited = collective_rows(900, group="0..1", includes_waiting=True)
    assert ask(fit(collective_rows(20), waited), 16, ranks=[0, 1]).time_us == pytest.approx(
        20, rel=0.05
    )
    assert "include waiting" in ask(fit(waited), 16).source


def test_a_group_wider_than_any_measured_node_says_so():
    model = fit(collective_rows(world_size=8))
    near, wide = (ask(model, world_size=8, ranks=range(0, 8 * n, n)) for n in (1, 8))
    assert ("span nodes" in near.source, "span nodes" in wide.source) == (False, True)
    assert wide.high_us > 10 * near.high_us


@pytest.mark.parametrize("doubt", [{"nodes": None}, {"includes_waiting": True}])
def test_a_doubtful_curve_does_not_bend_the_scaling_of_a_sound_one(doubt):
    sound, doubtful = collective_rows(world_size=8), collective_rows(900, 1, world_size=16, **doubt)
    assert ask(fit(sound, doubtful), nodes=1) == ask(fit(sound), nodes=1)


def test_a_table_may_hold_text_labels_and_pytorchs_names():
    rows = pd.DataFrame(collective_rows(collective="allreduce_coalesced", group="dp"))
    model = CollectiveModel.fit(rows.astype({"size_bytes": str, "time_us": str}))
    expected = ask(fit(collective_rows()))
    assert [ask(model, nodes=nodes) for nodes in (np.nan, pd.NA, np.int64(1))] == [expected] * 3
    with pytest.raises(ValueError, match="2 ranks on 3 nodes"):
        fit(collective_rows(nodes=3))


def test_each_answer_has_its_basis():
    model = fit(collective_rows())
    bases = [
        ask(model, *question).basis
        for question in ((2**20,), (2**21,), (2**33,), (2**20, 4), (2**20, 1))
    ]
    assert bases == ["measured", "interpolated", "extrapolated", "scaled", "free"]
    assert model.predict("broadcast", world_size=2, size_bytes=4) is None
    with pytest.raises(ValueError, match="lack time_us"):
        CollectiveModel.fit(pd.DataFrame(collective_rows()).drop(columns="time_us"))


def test_the_unforced_run_is_preferred_and_else_the_best():
    def summary(**times):
        labels = {**collective_rows()[0], "protocol": "default", "dtype": "float32", "launches": 1}
        return SUMMARY.from_rows(
            {**labels, "algorithm": a, "size_bytes": 4 << i, "median_time_us": t}
            for a, own in times.items()
            for i, t in enumerate(own)
        )

    assert list(sweep_points({"a": summary(Ring=[5, 7], Tree=[4, 9])}).algorithm) == [
        "Tree",
        "Ring",
    ]
    assert list(sweep_points({"a": summary(Ring=[5, 7], default=[6, 8])}).time_us) == [6, 8]


def test_machines_are_not_pooled_unasked(tmp_path):
    with pytest.raises(TreeringError, match="mix_devices"):
        write_estimator(
            tmp_path, collective_rows(device="NVIDIA H100") + collective_rows(device="NVIDIA A100")
        )


@pytest.mark.parametrize("size", [2, 3000, 2**29, 2**31])
def test_our_copy_of_pytorchs_method_gives_pytorchs_answers(size):
    known = pd.DataFrame(collective_rows())
    (theirs,) = collective_accuracy.pge_times(known, known.head(1).assign(size_bytes=size))
    assert pge_time_us(
        list(zip(known.size_bytes, known.time_us, strict=True)), size
    ) == pytest.approx(theirs)


def test_a_build_reports_its_accuracy_and_answers_in_the_shell(tmp_path, capsys):
    folder = write_estimator(tmp_path, collective_rows(sizes=[2**p for p in range(10, 21, 2)]))
    accuracy = pd.read_csv(folder / "accuracy.csv").iloc[0]
    assert accuracy.median_error_percent < accuracy.pge_median_error_percent
    assert pd.read_csv(folder / "next_sizes.csv").size_bytes[0] > 2**20
    assert (
        main(
            ["estimate", str(folder), "AllReduce", "--world-size", "2", "--size", "1 mib", "--json"]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["time_us"] == pytest.approx(
        20 + 2**20 / 1e4, rel=0.02
    )
    assert main(["estimate", str(folder), "broadcast", "--world-size", "2", "--size", "4"]) == 1
    assert (
        main(["estimate", str(tmp_path / "none"), "broadcast", "--world-size", "2", "--size", "4"])
        == 2
    )
