"""Coverage after filling against separate runs, and the time to schedule a large model.

PYTHONPATH=tests python tests/benchmarks/workloads.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from support.workflow import Workflow
from treering.workloads.assess import RealStep

SEPARATE = [f"separate{number}" for number in range(5)]
MODEL = {"layers": 2, "width": 256, "sequence": 256, "batch": 8}
PRICED = {"estimator": "tables", "model": MODEL, "trace": SEPARATE[0], "fill": True}
CONFIG = {
    "traces": {
        name: {"capture": {"model": MODEL, "steps": 15, "campaign": name}}
        for name in ("tables", *SEPARATE)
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
            "traces",
            *(f"results/workloads/{name}/coverage.json" for name in ("plain", "decomposed")),
        )
        real = [
            RealStep.of(name, pd.read_csv(workflow.results / f"traces/{name}/steps.csv"))
            for name in SEPARATE
        ]
        real_ms = np.array([step.compute_us + step.communication_us for step in real]) / 1e3
        print(f"The kernels of a step take {real_ms.round()} ms.")
        for name in ("plain", "decomposed"):
            folder = workflow.results / "workloads" / name
            ratios = pd.read_csv(folder / "coverage.csv").m6_ratio.iloc[-1] * real_ms[0] / real_ms
            print(f"\n{name}\n{(folder / 'coverage.txt').read_text()}M6 by run: {ratios.round(2)}")
        start = time.perf_counter()
        workflow.run("results/workloads/large/schedule.json")
        nodes = len(pd.read_csv(workflow.results / "workloads/large/estimates.csv"))
        print(
            f"32 layers on 64 ranks, {nodes:,} nodes: exported, "
            f"priced and scheduled in {time.perf_counter() - start:.0f} s"
        )
