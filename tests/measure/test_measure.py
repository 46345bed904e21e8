import json
import shlex
import sys
from dataclasses import replace

import psutil
import pytest

from support import fake_nccl_tests
from treering import read_perf_log, read_topology_log
from treering.config.hops import Hops
from treering.config.sweeps import MeasuredSweep
from treering.core.errors import MeasurementError
from treering.hops.analysis import find_slow_links
from treering.hops.schemas import TIMINGS
from treering.measure import takes
from treering.measure.plan import plan_hops, plan_sweep
from treering.measure.processes import run_with_deadline
from treering.measure.run import measure

QUICK = {
    "sizes": {"min": 4, "max": "2MiB", "factor": 81},
    "cycles": 2,
    "iterations": 1,
    "warmup": 0,
    "replicates": 1,
}


def plan(gpus=None, **sweep):
    return plan_sweep(MeasuredSweep(**sweep), lambda launch: gpus)


@pytest.fixture
def run(tmp_path):
    def run(launch, timeout_s=120):
        receipt = measure(launch, tmp_path / "raw", timeout_s)
        return takes.launch_dir(tmp_path / "raw", launch), receipt

    return run


@pytest.fixture
def nccl_tests(tmp_path):
    folder = str(fake_nccl_tests.install(tmp_path / "nccl tests/build"))
    return lambda **sweep: plan(
        runner="nccl-tests", nccl_tests_dir=folder, **QUICK | sweep
    ).launches[0]


@pytest.fixture
def hook_ranks(tmp_path, monkeypatch):
    """Run some code in each rank's process ahead of its program."""

    def hook(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return hook


def test_the_second_replicate_reverses_the_first():
    launches = plan(algorithms=["Ring", "Tree"], world_sizes=[2, 4], replicates=3).launches
    order = [(launch.world_size, launch.algorithm) for launch in launches]
    assert (
        order[:4]
        == order[7:3:-1]
        == order[8:]
        == [(2, "Ring"), (2, "Tree"), (4, "Ring"), (4, "Tree")]
    )
    assert len({launch.digest for launch in launches}) == 12


def test_a_launcher_template_places_the_ranks(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = f"{shlex.quote(sys.executable)} -m torch.distributed.run --no-python"
    launcher = f"{torchrun} --master-addr 127.0.0.1 --nproc-per-node {{world_size}}"
    folder, _ = run(plan(launcher=launcher, **QUICK).launches[0])
    table = read_perf_log(folder / "perf.log")
    assert (set(table.world_size), set(table.wrong), table.run_complete.all()) == ({2}, {0}, True)


def test_impossible_combinations_are_skipped_with_a_reason():
    found = plan(
        4,
        runner="nccl-tests",
        collectives=["broadcast", "all_to_all"],
        algorithms=["Ring", "Tree"],
        world_sizes=[4, 8],
        replicates=1,
    )
    assert [(launch.collective, launch.algorithm) for launch in found.launches] == [
        ("broadcast", "Ring"),
        ("all_to_all", "default"),
    ]
    assert found.skipped == [
        "there is no Tree algorithm for broadcast",
        "8 ranks need a GPU each, and this machine has 4",
    ]


def test_variables_are_further_axes():
    launches = plan(
        env={"NCCL_BUFFSIZE": [1024, None], "NCCL_P2P_DISABLE": True}, replicates=1
    ).launches
    assert [launch.variant for launch in launches] == [
        "NCCL_BUFFSIZE=1024 NCCL_P2P_DISABLE=1",
        "NCCL_P2P_DISABLE=1",
    ]


@pytest.mark.parametrize(
    ("collective", "algorithm", "ranks", "dtype"),
    [
        ("all_reduce", "Ring", 3, "float32"),
        ("all_reduce", "Tree", 5, "bfloat16"),
        ("all_gather", "Ring", 3, "int8"),
        ("reduce_scatter", "Ring", 3, "float16"),
        ("broadcast", "Ring", 3, "float64"),
    ],
)
def test_our_own_algorithms_compute_right_on_gloo(run, collective, algorithm, ranks, dtype):
    (launch,) = plan(
        backend="gloo",
        collectives=collective,
        algorithms=algorithm,
        world_sizes=ranks,
        dtypes=dtype,
        **QUICK | {"sizes": {"min": 24, "max": "3MiB", "factor": 48}},
    ).launches
    folder, receipt = run(launch)
    table, text = read_perf_log(folder / "perf.log"), (folder / "perf.log").read_text()
    assert (len(table), table.wrong.sum(), table.in_place_wrong.sum(), receipt["backend"]) == (
        8,
        0,
        0,
        "gloo",
    )
    assert text.startswith("# treering")
    topology = read_topology_log(folder / "debug.log")
    assert (list(topology.communicators.status), "NCCL" in (folder / "debug.log").read_text()) == (
        ["valid"],
        False,
    )
    assert list(topology.channels.double_tree) == ["0", "1"] * (algorithm == "Tree")


def test_a_collective_that_computes_wrong_values_fails(run, hook_ranks):
    hook_ranks("import torch.distributed as dist\ndist.broadcast = lambda *arguments: None\n")
    with pytest.raises(MeasurementError, match="wrong values"):
        run(plan(backend="gloo", collectives="broadcast", **QUICK).launches[0])


def test_a_slow_link_planted_between_real_ranks_is_found(run, hook_ranks):
    hook_ranks(
        "import time, torch.distributed as dist\nsend = dist.send\n"
        "delay = lambda peer: 0.2 * ((dist.get_rank(), peer) == (1, 3))\n"
        "dist.send = lambda data, peer: (time.sleep(delay(peer)), send(data, peer))\n"
    )
    folder, _ = run(
        plan_hops(
            Hops(
                runner="torch",
                backend="gloo",
                world_size=4,
                all_pairs=True,
                sizes=[64, 1024],
                iterations=9,
            )
        )
    )
    timings = TIMINGS.read(folder / "hops.csv")
    # A busy machine can slow other links too, but never by as much.
    slow = find_slow_links(timings, slow_percent=100).nlargest(1, "slowdown_percent")
    assert (len(timings), slow[["source", "target", "path"]].to_numpy().tolist()) == (
        6 * 2 * 2,
        [[1, 3, "send_recv"]],
    )


@pytest.mark.parametrize(("build", "commands"), [("new", 3), ("old", 4)])
def test_nccl_tests_gets_only_the_flags_that_it_knows(
    run, nccl_tests, monkeypatch, build, commands
):
    for name, value in {
        "FAKE_NCCL_TESTS": build,
        "NCCL_PROTO": "LL",
        "NCCL_IB_HCA": "mlx5",
        "HF_TOKEN": "secret",
    }.items():
        monkeypatch.setenv(name, value)
    folder, receipt = run(nccl_tests(algorithms="Tree", channels=12, world_sizes=3))
    assert (len(read_perf_log(folder / "perf.log")), len(receipt["commands"])) == (6, commands)
    assert (receipt["confirmed"], receipt["channels_used"]) == ({"algorithm": "used"}, 12)
    assert receipt["commands"][-1]["variables"] == {
        "NCCL_ALGO": "Tree",
        "NCCL_DEBUG": "WARN",
        "NCCL_IB_HCA": "mlx5",
        "NCCL_MAX_NCHANNELS": "12",
        "NCCL_MIN_NCHANNELS": "12",
    }
    assert "secret" not in json.dumps(receipt)
    assert list(read_topology_log(folder / "debug.log").communicators.world_size) == [3]


def test_a_launcher_template_starts_a_rank_per_gpu(run, nccl_tests):
    _, receipt = run(
        nccl_tests(
            collectives="all_gather",
            world_sizes=4,
            ranks_per_node=2,
            launcher="env FAKE_PROCESSES={world_size} NODES={nodes}",
        )
    )
    assert receipt["commands"][-1]["command"].startswith(
        "env FAKE_PROCESSES=4 NODES=2 env NCCL_DEBUG=WARN"
    )
    assert " -g 1 " in receipt["commands"][-1]["command"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("fail", "'unhandled system error'"),
        ("wrong", "wrong values"),
        ("short", "is missing in cycle 1"),
        ("ignores_algo", "Tree was forced, but NCCL used Ring"),
        ("no_mpi", "MPI=1"),
        ("hang", "deadline"),
    ],
)
def test_a_faulty_launch_fails_and_the_last_good_one_comes_back(
    run, nccl_tests, monkeypatch, tmp_path, fault, cause
):
    launch = nccl_tests(algorithms="Tree")
    folder, _ = run(launch)
    good = (folder / "perf.log").read_text()
    (folder / "perf.log").unlink()
    monkeypatch.setenv("FAKE_NCCL_TESTS", fault)
    with pytest.raises(MeasurementError, match=cause):
        run(launch, timeout_s=3 if fault == "hang" else 120)
    assert takes.restore(tmp_path / "raw", launch)
    assert (folder / "perf.log").read_text() == good
    assert not takes.restore(tmp_path / "raw", replace(launch, campaign="new"))


@pytest.mark.parametrize(("ending", "status"), [("time.sleep(600)", None), ("pass", 0)])
def test_no_process_outlives_a_launch_not_even_a_daemon(tmp_path, ending, status):
    code = (
        "import subprocess, time; print(subprocess.Popen(['sleep', '600'], "
        f"start_new_session=True).pid, flush=True); {ending}"
    )
    with (tmp_path / "out").open("wb") as output:
        assert (
            run_with_deadline(
                [sys.executable, "-c", code],
                env={"PATH": "/usr/bin:/bin"},
                output=output,
                timeout_s=2,
            )
            == status
        )
    assert not psutil.pid_exists(int((tmp_path / "out").read_text()))
