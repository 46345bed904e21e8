"""Train the built-in transformer for a few steps under torch.profiler."""

import json
import os

import torch
from torch.profiler import ProfilerActivity, profile, schedule

from treering.config.transformer import Transformer
from treering.measure.launches import CaptureLaunch
from treering.measure.workers.start import Rank, run_ranks
from treering.pytorch.private import recorded_collectives
from treering.pytorch.transformer import TrainingStep
from treering.traces.capture_keys import DEVICE_KEY, GROUPS_KEY

_RECORDER_ENTRIES = 200_000


def run_capture(launch: CaptureLaunch, rank: Rank) -> None:
    torch.manual_seed(0)
    step = TrainingStep(Transformer(**launch.model))
    weights, tokens = step.example_inputs(rank.device)
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (rank.device.type == "cuda")
    # One more step lets the profiler itself warm up.
    steps = launch.warmup + 1 + launch.steps
    plan = schedule(wait=launch.warmup, warmup=1, active=launch.steps, repeat=1)
    target = str(rank.scratch / launch.files[rank.rank])
    with profile(
        activities=activities,
        schedule=plan,
        record_shapes=True,
        on_trace_ready=lambda done: done.export_chrome_trace(target),
    ) as profiler:
        for number in range(steps):
            weights = [weight.requires_grad_() for weight in step(weights, tokens)[1]]
            rank.synchronize()
            if number == steps - 1 and rank.backend == "gloo":
                profiler.add_metadata_json(GROUPS_KEY, json.dumps(_group_marks()))
                profiler.add_metadata_json(DEVICE_KEY, json.dumps(rank.info.device))
            profiler.step()


def _group_marks() -> list[tuple[int, str]]:
    """When each collective was called, and on which group. gloo's own events name none."""
    return [
        (entry["time_created_ns"], entry["process_group"][0]) for entry in recorded_collectives()
    ]


if __name__ == "__main__":
    os.environ["TORCH_FR_BUFFER_SIZE"] = str(_RECORDER_ENTRIES)
    run_ranks(CaptureLaunch, run_capture)
