"""The workflow's verdict, and that `treering check` gives the same."""

import json

import treering
from support import perf_logs
from support.workflow import Workflow
from treering.cli.main import main

CLUSTER = {"gpu": "h100_sxm", "gpus_per_node": 8, "nics_per_node": 8, "nic_gbps": 400}
SIZES = [2**power for power in range(20, 33)]


def test_a_uniformly_slow_cluster_fails_the_verdict_and_not_the_run(tmp_path, write, monkeypatch):
    write(perf_logs.perf_log(perf_logs.line_points(20, 12, sizes=SIZES)), "logs/pair.log")
    workflow = Workflow(tmp_path, {"cluster": CLUSTER, "sweeps": {"h100": {"logs": "logs/*"}}})
    workflow.run("all")
    monkeypatch.chdir(tmp_path)

    stored = json.loads((workflow.results / "verdict.json").read_text())
    assert stored["format_version"] == 1
    assert stored["verdict"] == "fail"
    assert stored["findings"][0]["code"] == "below_expected"
    assert "24% of the 50 GB/s" in stored["findings"][0]["message"]
    assert "verdict.json" in json.loads((workflow.results / "manifest.json").read_text())["outputs"]
    assert (workflow.results / "summary.md").read_text().splitlines()[2].startswith("**FAIL")
    page = (workflow.results / "report.html").read_text()
    assert page.index("FAIL: 1 error") < page.index("Findings")

    checked = treering.check("logs", cluster=CLUSTER)
    assert checked.verdict == "fail"
    assert [found.message for found in checked.findings] == [
        found["message"] for found in stored["findings"]
    ]
    assert treering.check("results") == stored
    assert main(["check", "results"]) == 1
    assert treering.check(".").input_files == 1
