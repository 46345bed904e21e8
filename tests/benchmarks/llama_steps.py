"""Predicted beside measured steps of a small Hugging Face Llama, on two hosts with a real link.

    sudo PYTHONPATH=tests python tests/benchmarks/llama_steps.py [--rate RATE] [--folder DIR]

It needs root, iproute2 and `transformers`, which treering itself does not. LLAMA_SIZE picks one of
the sizes in llama_model.py. The workflow measures the link, traces each layout as a `function`
workload, and predicts its step twice: with op times that `fill` measures one by one, and with
those from a trace. The steps that are timed are not the traced ones.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.overlap import link_config, measure_overlap_cost_percent, two_hosts
from support.workflow import Workflow

MODEL_FILE = Path(__file__).with_name("llama_model.py")
LAYOUTS = ("ddp", "fsdp2", "tensor_parallel")
WARMUP_STEPS = 2
TRACED_STEPS = 3
TIMED_STEPS = 9


def measure(workflow, rate):
    with two_hosts(rate) as launcher:
        config = link_config(launcher)
        workflow.configure(config)
        workflow.run("estimators")
        command = [*launcher, sys.executable, __file__, "--train", "--folder", workflow.folder]
        subprocess.run(command, check=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    return config


def predict(workflow, config, overlap_cost_percent):
    config |= {"traces": {}, "workloads": {}}
    for layout in LAYOUTS:
        config["traces"][layout] = {"files": f"traces/{layout}", "ranks_per_node": 1}
        config["estimators"][layout] = {"sweeps": ["link"], "traces": [layout]}
        workload = {
            "function": f"{MODEL_FILE}:{layout}",
            "ranks_per_node": 1,
            "overlap_cost_percent": overlap_cost_percent,
            "fill": True,
        }
        config["workloads"][f"{layout}-fill"] = workload | {"estimator": "link"}
        config["workloads"][f"{layout}-trace"] = workload | {"estimator": layout}
    workflow.configure(config)
    workflow.run(*(f"results/workloads/{name}/schedules.csv" for name in config["workloads"]))


def print_errors(workflow, steps):
    print(f"overlap cost {steps['overlap_cost_percent']:.0f}%")
    for layout in LAYOUTS:
        low_ms, measured_ms, high_ms = statistics.quantiles(steps["ms"][layout], n=4)
        print(f"{layout}: measured {measured_ms:.0f} ms (quartiles {low_ms:.0f} to {high_ms:.0f})")
        for source in ("fill", "trace"):
            table = workflow.results / f"workloads/{layout}-{source}/schedules.csv"
            row = pd.read_csv(table, index_col="order").loc["original"] / 1e3
            print(
                f"  from {source:5} {row.step_us:5.0f} ms ({row.step_us / measured_ms - 1:+.0%}), "
                f"interval {row.low_us:.0f} to {row.high_us:.0f}, compute {row.compute_us:.0f}"
            )


def train(folder):
    """The program of each rank."""
    # As in the sweeps. With too few cores, half of gloo's calls would else stall for a time slice.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    import torch
    import torch.distributed as dist

    from benchmarks import llama_model

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    results = {"ms": {}}
    for layout in LAYOUTS:
        model, inputs = getattr(llama_model, layout)(rank, dist.get_world_size())
        optimizer = torch.optim.AdamW(model.parameters())

        def step(model=model, inputs=inputs, optimizer=optimizer):
            started = time.perf_counter()
            model(**inputs).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return 1e3 * (time.perf_counter() - started)

        for _ in range(WARMUP_STEPS):
            step()
        results["ms"][layout] = [step() for _ in range(TIMED_STEPS)]
        with torch.profiler.profile(record_shapes=True) as profiler:
            for _ in range(TRACED_STEPS):
                step()
        (folder / "traces" / layout).mkdir(parents=True, exist_ok=True)
        profiler.export_chrome_trace(str(folder / f"traces/{layout}/rank{rank}.json"))
        dist.barrier()
    results["overlap_cost_percent"] = measure_overlap_cost_percent()
    if rank == 0:
        (folder / "steps.json").write_text(json.dumps(results))
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="1gbit")
    parser.add_argument("--folder", type=Path, help="keep the measurements here")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.train:
        train(arguments.folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        workflow = Workflow((arguments.folder or Path(scratch)).resolve())
        config = measure(workflow, arguments.rate)
        steps = json.loads((workflow.folder / "steps.json").read_text())
        predict(workflow, config, steps["overlap_cost_percent"])
        print_errors(workflow, steps)


if __name__ == "__main__":
    main()
