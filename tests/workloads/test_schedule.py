"""PyTorch's overlap scheduler on stored graphs."""

import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from support.workloads import A100
from treering.config.workloads import CoverageRules
from treering.pytorch.dump import to_graph
from treering.pytorch.private import fake_world, functional_collectives
from treering.pytorch.schedule import schedule_steps
from treering.workloads.assess import assess_workload
from treering.workloads.findings import WorkloadCode, workload_findings
from treering.workloads.inputs import PricingInputs
from treering.workloads.schemas import FILLED
from treering.workloads.spmd import SpmdVerdict

pytestmark = pytest.mark.slow

SCHEDULE_WITHOUT_TORCH = """
import sys

sys.modules["torch"] = None  # Importing it now fails.

import treering.workloads.findings
import treering.workloads.perfetto
from treering.pytorch.schedule import schedule_steps

assert schedule_steps(None, reorder=True, peak_tflops=1, memory_GBs=1) == []
"""


def test_a_workload_without_an_estimator_needs_no_torch():
    subprocess.run([sys.executable, "-c", SCHEDULE_WITHOUT_TORCH], check=True)


def broadcast_graph(has_example_values):
    """PyTorch has no analytical time for a broadcast."""

    def step(tensor):
        received = functional_collectives.wait_tensor(
            functional_collectives.broadcast(tensor, 0, "0")
        )
        return received @ received

    with fake_world(0, 2):
        module = make_fx(step, tracing_mode="fake")(torch.ones(2, 2))
        if not has_example_values:
            for node in module.graph.nodes:
                node.meta.clear()
        return to_graph(module)


@pytest.mark.parametrize("has_example_values", [True, False])
def test_a_call_that_nothing_can_price_is_reported(estimator, has_example_values):
    inputs = PricingInputs(steps=[[broadcast_graph(has_example_values)]], estimator=estimator)
    results = schedule_steps(inputs, reorder=True, **A100)
    assessment = assess_workload("w", inputs, results, rules=CoverageRules())
    spmd = SpmdVerdict(ok=True, headline="", odd_ranks=[])
    findings = workload_findings(assessment, spmd, filled=FILLED.from_rows([]), minimums={})
    assert WorkloadCode.UNPRICED_CALLS in [finding.code for finding in findings]
