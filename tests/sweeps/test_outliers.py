"""Slow runs, and the hosts that explain them."""

from itertools import combinations

import numpy as np
import pytest

from support.perf_logs import line_points
from treering.sweeps.findings import SweepCode, outlier_findings
from treering.sweeps.outliers import find_outliers
from treering.sweeps.schemas import SUSPECT_HOSTS


@pytest.fixture
def judge_pairs(make_log, measurements_of):
    """Run each pair of hosts once, at 7 GB/s if `is_slow` says so and else at 10 GB/s."""

    def judge(pairs, is_slow, seed=0):
        rng = np.random.default_rng(seed)
        logs = []
        for pair in pairs:
            GBs = 7 if is_slow(pair) else 10
            logs.append(make_log(line_points(20, GBs, rng, noise=0.02, drift=0.01), hosts=pair))
        return find_outliers(measurements_of(logs), outlier_percent=10)

    return judge


def all_pairs(host_count):
    return combinations([f"n{number}" for number in range(host_count)], 2)


@pytest.mark.parametrize("host_count", [4, 5, 8])
def test_a_planted_slow_host_is_named_and_no_other(judge_pairs, host_count):
    outliers, suspects = judge_pairs(all_pairs(host_count), lambda pair: "n2" in pair, host_count)
    assert list(suspects.host) == ["n2"]
    assert len(outliers) == host_count - 1
    (finding,) = outlier_findings(outliers, suspects)
    assert finding.code == SweepCode.SUSPECT_HOST
    assert finding.hosts == ["n2"]
    assert set(finding.files) == set(outliers.file)
    assert finding.cost_percent == pytest.approx(100 * (1 - 7 / 10), abs=3)


@pytest.mark.parametrize("host_count", [4, 5, 8])
def test_healthy_hosts_are_not_named(judge_pairs, host_count):
    outliers, suspects = judge_pairs(all_pairs(host_count), lambda pair: False, host_count)
    assert outliers.empty
    assert suspects.empty


def test_one_slow_pair_among_good_hosts_is_a_slow_run(judge_pairs):
    outliers, suspects = judge_pairs(all_pairs(5), lambda pair: pair == ("n1", "n3"))
    (finding,) = outlier_findings(outliers, suspects)
    assert finding.code == SweepCode.OUTLIER_RUN
    assert finding.hosts == ["n1", "n3"]
    assert finding.files == list(outliers.file)


def test_hosts_that_always_ran_together_are_named_together(judge_pairs):
    outliers, suspects = judge_pairs(["ab", "cd", "ef", "gh", "ij"], lambda pair: pair == "cd")
    assert list(suspects.host) == ["c or d"]
    (finding,) = outlier_findings(outliers, suspects)
    assert finding.hosts == ["c", "d"]
    assert "always ran together" in finding.message


def test_a_table_of_suspects_without_the_column_hosts_gets_it(write):
    path = write("host,slow_runs,runs,slowdown_percent\nc or d,1,1,40\n", "suspect_hosts.csv")
    assert list(SUSPECT_HOSTS.read(path).hosts) == ["c d"]
