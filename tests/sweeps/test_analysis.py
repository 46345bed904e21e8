from itertools import combinations, count

import numpy as np
import pandas as pd
import pytest

from support.perf_logs import SIZES, line_points, perf_log
from treering.cli.main import main
from treering.figures.sweeps import draw_sweep
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.curves import describe_curves
from treering.sweeps.findings import winner_findings
from treering.sweeps.outliers import find_outliers
from treering.sweeps.summary import summarize
from treering.sweeps.tuner import tuner_config
from treering.sweeps.winners import find_winners, merge_segments

FORCED = {"protocol": "Simple", "channels": 12}


@pytest.fixture
def sweep(write):
    numbers = count()

    def sweep(*runs):
        """Each run is its points and its labels."""
        logs = []
        for points, labels in runs:
            stated = {key: value for key, value in labels.items() if key != "hosts"}
            path = write(perf_log(points, labels.get("hosts", "ab")), f"{next(numbers)}.log")
            logs.append(SweepLog(path=str(path), **stated))
        return collect_measurements(logs).measurements

    return sweep


def contest(sweep, ring, tree, seed=0, noise=0.02, drift=0.0, replicates=2, cycles=5):
    rng = np.random.default_rng(seed)
    lines = {"Ring": ring, "Tree": tree}
    runs = [
        (line_points(*lines[name], rng, noise, cycles, drift), {"algorithm": name, **FORCED})
        for name in list(lines) * replicates
    ]
    return sweep(*runs)


def advice(measurements):
    return [
        f.finding
        for f in winner_findings(find_winners(measurements, tie_percent=5))
        if f.level == "advice"
    ]


def test_statistics_of_a_point(sweep):
    point = summarize(
        sweep(([(10**6, time) for time in (10, 20, 30, 100)], {"hosts": "aaaa"}))
    ).iloc[0]
    assert (point.samples, point.median_time_us) == (4, 25)
    assert point.p95_time_us == pytest.approx(30 + 0.85 * 70)
    assert point.cycle_cv_percent == pytest.approx(100 * np.sqrt((900 + 400 + 100 + 3600) / 4) / 40)
    assert point.median_algbw_GBs == pytest.approx((50 + 100 / 3) / 2)
    assert point.median_busbw_GBs == pytest.approx(1.5 * point.median_algbw_GBs)


def test_margins_ties_and_merging_with_three_candidates(sweep):
    times = {
        "Ring": [100, 100, 100, 130],
        "Tree": [120, 105, 104.9, 100],
        "NVLS": [200, 200, 200, 110],
    }
    runs = [
        (list(zip(SIZES, own, strict=False)), {"algorithm": name}) for name, own in times.items()
    ]
    segments = merge_segments(find_winners(sweep(*runs), tie_percent=5))
    assert segments[["winner", "start_bytes", "end_bytes", "points"]].to_numpy().tolist() == [
        ["Ring", SIZES[0], SIZES[1], 2],
        ["Tie", SIZES[2], SIZES[2], 1],
        ["Tree", SIZES[3], SIZES[3], 1],
    ]
    assert list(segments.median_winner_margin_percent) == pytest.approx([12.5, 4.9, 10])
    assert segments.max_winner_margin_percent[0] == pytest.approx(20)


def test_a_planted_crossover_is_found_and_tuned(sweep):
    """30 us + size / 40 GB/s meets 10 us + size / 20 GB/s at 800 kB."""
    measurements = contest(sweep, ring=(30, 40), tree=(10, 20), noise=0.005)
    (text,) = advice(measurements)
    assert "use Tree from 1 KiB to 256 KiB" in text
    assert "and Ring from 1 MiB to 256 MiB" in text
    rows = [
        line for line in tuner_config(measurements, tie_percent=5).splitlines() if line[0] != "#"
    ]
    assert rows == [
        f"allreduce,0,{2**19},tree,simple,12,2,2",
        f"allreduce,{2**19 + 1},{2**63 - 1},ring,simple,12,2,2",
    ]


@pytest.mark.parametrize(
    ("noise", "drift", "replicates", "cycles"),
    [(0.15, 0, 2, 5), (0.02, 0.2, 2, 5), (0.3, 0, 1, 3), (0.1, 0.1, 4, 1)],
)
def test_pure_noise_is_not_recommended(sweep, noise, drift, replicates, cycles):
    """The interval holds at 99%, so one false alarm in 25 sweeps is the most that passes."""
    sweeps = [
        contest(sweep, (20, 30), (20, 30), seed, noise, drift, replicates, cycles)
        for seed in range(25)
    ]
    assert sum(bool(advice(each)) for each in sweeps) <= 1
    assert all(line[0] == "#" for line in tuner_config(sweeps[0], tie_percent=5).splitlines())


def test_the_tuner_takes_only_nccl_with_known_channels(sweep):
    measurements = contest(sweep, (30, 40), (10, 20))
    assert "not measured on NCCL" in tuner_config(
        measurements.assign(backend="gloo"), tie_percent=5
    )
    assert "channels all known" in tuner_config(measurements.assign(channels=pd.NA), tie_percent=5)


def test_the_public_v100_logs_rest_on_one_sample(corpus):
    logs = [
        SweepLog(
            path=str(corpus / f"nccl-tests/v100_n{n}_all_reduce_{name.lower()}.log"), algorithm=name
        )
        for n in (2, 4)
        for name in ("Ring", "Tree")
    ]
    measurements = collect_measurements(logs).measurements
    segments = merge_segments(find_winners(measurements, tie_percent=5))
    assert segments.groupby("world_size").points.sum().to_dict() == {2: 29, 4: 29}
    assert (set(segments.evidence), segments.winner.iloc[-1], advice(measurements)) == (
        {"one sample"},
        "Ring",
        [],
    )


def test_latency_peak_half_way_size_and_dips(sweep):
    points = line_points(20, 10)
    points[7] = (points[7][0], points[7][1] * 2)
    curves, dips = describe_curves(summarize(sweep((points, {}))))
    assert curves.base_latency_us[0] == pytest.approx(20.25, abs=0.1)
    assert curves.peak_busbw_GBs[0] == pytest.approx(10, rel=0.01)
    assert curves.half_bandwidth_bytes[0] == pytest.approx(200_000, rel=0.1)
    assert (curves.saturated[0], list(dips.size_bytes)) == (True, [SIZES[7]])


def test_a_sweep_of_large_sizes_has_no_base_latency(sweep):
    curves, _ = describe_curves(summarize(sweep((line_points(20, 10, sizes=SIZES[7:]), {}))))
    assert curves[["base_latency_us", "half_bandwidth_bytes"]].isna().all(axis=None)


@pytest.mark.parametrize("hosts", [4, 5, 8])
@pytest.mark.parametrize("slow", [None, "n2"])
def test_a_planted_slow_host_is_named_and_no_other(sweep, hosts, slow):
    rng = np.random.default_rng(hosts)
    pairs = combinations([f"n{i}" for i in range(hosts)], 2)
    runs = [
        (line_points(20, 7 if slow in pair else 10, rng, 0.02, drift=0.01), {"hosts": pair})
        for pair in pairs
    ]
    outliers, suspects = find_outliers(sweep(*runs), outlier_percent=10)
    assert list(suspects.host) == [slow] * bool(slow)
    assert len(outliers) == (hosts - 1) * bool(slow)


@pytest.mark.parametrize(
    ("new_GBs", "cycles", "status"), [(10, 5, 0), (8, 5, 1), (12, 5, 0), (8, 1, 1), (10, 1, 0)]
)
def test_compare_fails_only_on_a_regression(write, tmp_path, capsys, new_GBs, cycles, status):
    rng = np.random.default_rng(0)
    old, new = (
        write(perf_log(line_points(20, GBs, rng, 0.02, cycles)), f"{n}.log")
        for n, GBs in enumerate((10, new_GBs))
    )
    assert main(["compare", str(old), str(new), "--out", str(tmp_path / "change")]) == status
    assert ("one sample" in capsys.readouterr().out) == (cycles == 1)
    assert pd.read_csv(tmp_path / "change.csv").change_percent.iloc[-1] == pytest.approx(
        1000 / new_GBs - 100, abs=7
    )
    assert (tmp_path / "change.png").stat().st_size > 5000


def test_compare_refuses_sweeps_with_nothing_in_common(write, capsys):
    old, new = (
        write(perf_log(line_points(20, 10)), "old"),
        write(perf_log(line_points(20, 10), "abcd"), "new"),
    )
    assert main(["compare", str(old), str(new)]) == 2
    assert "no point in common" in capsys.readouterr().err


def test_the_winner_map_shows_every_size_from_bytes_to_gigabytes(sweep):
    sizes = [4**power for power in range(1, 16)]
    runs = [(line_points(9, 9, sizes=sizes), {"algorithm": "Ring"})]
    table = sweep(*runs, (line_points(5, 5, sizes=sizes), {"algorithm": "Tree"}))
    *_, winner_map = draw_sweep(summarize(table), find_winners(table, tie_percent=5))
    low, high = winner_map.figure.axes[0].get_xlim()
    assert low < sizes[0] < sizes[-1] < high


def compare(write, tmp_path, old, new):
    sides = [str(write(old, "old.log")), str(write(new, "new.log"))]
    return main(["compare", *sides, "--out", str(tmp_path / "change")])


@pytest.mark.parametrize(("factor", "status"), [(1.1, 0), (2, 1)])
def test_one_sample_of_one_size_fails_only_when_grossly_slower(write, tmp_path, factor, status):
    *rest, (size, time_us) = old = line_points(20, 10)
    new = [*rest, (size, factor * time_us)]
    assert compare(write, tmp_path, perf_log(old), perf_log(new)) == status


def test_a_run_that_broke_in_new_does_not_pass(write, tmp_path):
    first, second = (
        perf_log(line_points(20, 10), collective=c) for c in ("all_reduce", "broadcast")
    )
    assert compare(write, tmp_path, first + second, first + second.replace("0 OK", "2 FAILED")) == 2
