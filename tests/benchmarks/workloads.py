"""Coverage after filling against a separate run, and the time to schedule a large model.

PYTHONPATH=tests python tests/benchmarks/workloads.py
"""

import tempfile
import time
from pathlib import Path

import pandas as pd

from support.workflow import Workflow

MODEL = {"layers": 2, "width": 256, "sequence": 256, "batch": 8}
PRICED = {"estimator": "tables", "model": MODEL, "trace": "separate", "fill": True}
CONFIG = {
    "traces": {
        name: {"capture": {"model": MODEL, "steps": 15, "campaign": name}}
        for name in ("tables", "separate")
    },
    "estimators": {"tables": {"traces": ["tables"]}},
    "workloads": {
        "plain": PRICED,
        "decomposed": PRICED | {"decompose": True},
        "large": {
            "estimator": "tables",
            "world_size": 64,
            "model": {
                "layers": 32,
                "width": 4096,
                "heads": 32,
                "sequence": 2048,
                "tensor_parallel": 8,
            },
        },
    },
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        workflow = Workflow(Path(scratch), CONFIG)
        workflow.run(
            *(f"results/workloads/{name}/coverage.json" for name in ("plain", "decomposed"))
        )
        steps = pd.read_csv(workflow.results / "traces/separate/steps.csv")
        print(f"A step takes {steps.span_us.median() / 1e3:.0f} ms.")
        for name in ("plain", "decomposed"):
            print(
                f"\n{name}\n{(workflow.results / 'workloads' / name / 'coverage.txt').read_text()}"
            )
        start = time.perf_counter()
        workflow.run("results/workloads/large/schedule.json")
        nodes = len(pd.read_csv(workflow.results / "workloads/large/estimates.csv"))
        print(
            f"32 layers on 64 ranks, {nodes:,} nodes: exported, "
            f"priced and scheduled in {time.perf_counter() - start:.0f} s"
        )
