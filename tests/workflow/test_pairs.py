"""Sweeps over named hosts, from the config to the verdict."""

import json
import os
import shutil
import subprocess

import pytest

from support import fake_nccl_tests
from support.fake_nccl_tests import Mode
from support.workflow import ROOT, Workflow

NET_LOCAL = ROOT / "tests/support/net-local.sh"


def errors_of(workflow):
    """The verdict's errors, by code."""
    findings = json.loads((workflow.results / "verdict.json").read_text())["findings"]
    return {finding["code"]: finding for finding in findings if finding["level"] == "error"}


@pytest.fixture
def network():
    """Four hosts with 200 Mbit/s links, as network namespaces. Yields the network's name."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    name = f"treering-pairs-{os.getpid()}"
    try:
        subprocess.run([NET_LOCAL, "start", name, "4", "200mbit"], check=True)
        yield name
    finally:
        subprocess.run([NET_LOCAL, "stop", name], check=True)


def test_the_verdict_names_the_host_with_the_slow_link(network, tmp_path):
    subprocess.run([NET_LOCAL, "rate", network, "node3", "50mbit"], check=True)
    sweep = {
        "backend": "gloo",
        "launcher": [str(NET_LOCAL), "launch", network, "{hosts}"],
        "hosts": "node[1-4]",
        "ranks_per_node": 1,
        "sizes": {"min": "512K", "max": "2M", "factor": 2},
        "replicates": 1,
        "cycles": 2,
        "iterations": 1,
        "warmup": 0,
    }
    workflow = Workflow(tmp_path, {"sweeps": {"pairs": sweep}})
    workflow.run("results/verdict.json")
    errors = errors_of(workflow)
    assert set(errors) == {"slow_host"}
    assert errors["slow_host"]["hosts"] == ["node3"]


def test_failed_launches_reach_the_verdict_and_run_again_after_a_repair(tmp_path):
    sweep = {
        "runner": "nccl-tests",
        "nccl_tests_dir": str(fake_nccl_tests.install(tmp_path / "build")),
        "launcher": "env FAKE_PROCESSES={world_size} FAKE_HOSTS={hosts}",
        "hosts": "node[1-4]",
        "ranks_per_node": 1,
        "replicates": 1,
    }
    workflow = Workflow(tmp_path, {"sweeps": {"pairs": sweep}})
    workflow.env |= {"FAKE_NCCL_TESTS": Mode.UNREACHABLE, "FAKE_FAULTY_HOST": "node2"}
    assert "is kept as evidence" in workflow.run("results/verdict.json")
    failed = errors_of(workflow)["failed_runs"]
    assert failed["hosts"] == ["node2"]
    assert len(failed["files"]) == 3

    del workflow.env["FAKE_NCCL_TESTS"]
    folders = [file.removesuffix("/perf.log") for file in failed["files"]]
    output = workflow.run("results/verdict.json", "--forcerun", *folders)
    assert output.count("Measured with") == 3
    assert errors_of(workflow) == {}
