from itertools import combinations

import numpy as np
import pytest

from treering.figures.hops import draw_hops
from treering.hops import analysis
from treering.hops.classes import gpu_links
from treering.hops.schemas import TIMINGS

RECEIPT = {"backend": "gloo", "device": "CPU"}


def timings(slow_pair=None, noise=0.05):
    rng, rows = np.random.default_rng(0), []
    for source, target in combinations(range(5), 2):
        for path, latency_ns, GBs in (("send_recv", 20_000, 10), ("copy", 1000, 5)):
            for size in (64, 1024, 2**18, 2**22):
                time = (
                    latency_ns + size / GBs * (3 if (source, target) == slow_pair else 1)
                ) * np.exp(rng.normal(0, noise))
                rows.append(
                    (
                        "same_host",
                        source,
                        target,
                        "a",
                        "a",
                        path,
                        size,
                        0.9 * time,
                        time,
                        1.1 * time,
                    )
                )
    return TIMINGS.from_tuples(rows)


def test_latency_bandwidth_and_crossover_are_recovered():
    fits = analysis.fit_hops(analysis.summarize_timings(timings(noise=0), RECEIPT))
    assert fits[["latency_ns", "bandwidth_GBs", "crossover_bytes"]].to_numpy(
        float
    ) == pytest.approx(np.array([[20_000, 10, 190_000], [1000, 5, 190_000]]))


@pytest.mark.parametrize("slow_pair", [None, (1, 3)])
def test_a_planted_slow_link_is_found_and_framed(slow_pair):
    measured = timings(slow_pair)
    slow = analysis.find_slow_links(measured, slow_percent=50)
    assert set(zip(slow.source, slow.target, strict=True)) == {slow_pair} - {None}
    heat_map = next(
        draw_hops(analysis.summarize_timings(measured, RECEIPT), analysis.fit_pairs(measured), slow)
    )
    assert len(heat_map.figure.axes[0].patches) == bool(slow_pair)


def test_nvidia_smis_matrix_tells_nvlink_from_pcie():
    matrix = (
        "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\x1b[0m\nGPU0\t X \tNV12\tSYS\tPIX\t0-7\n"
        "GPU1\tNV12\t X \tPHB\tSYS\t0-7\nGPU2\tSYS\tPHB\t X \tSYS\t8-15\n"
        "NIC0\tPIX\tSYS\tSYS\t X \n  X    = Self\n"
    )
    links = gpu_links(matrix)
    assert (len(links), links[0, 1], links[0, 2], links[2, 1]) == (6, "nvlink", "pcie", "pcie")
