"""Train the built-in transformer for a few steps under torch.profiler, and save each trace."""

import json
import os

import torch
from torch.profiler import ProfilerActivity, profile, schedule

from treering.config.transformer import Transformer
from treering.measure.launches import Backend, CaptureLaunch
from treering.measure.workers.connect import Worker
from treering.measure.workers.start import run_workers
from treering.pytorch.private import recorded_collectives
from treering.pytorch.transformer import TrainingStep
from treering.traces.capture_keys import DEVICE_KEY, GROUPS_KEY

# PyTorch's flight recorder must remember every collective of the capture. A generous guess.
_FLIGHT_RECORDER_ENTRIES = 200_000
_PROFILER_WARMUP_STEPS = 1  # They follow the model's warm-up steps, and are not recorded either.


def run_capture(launch: CaptureLaunch, worker: Worker) -> None:
    torch.manual_seed(0)
    training_step = TrainingStep(Transformer(**launch.model))
    weights, tokens = training_step.example_inputs(worker.device)
    total_steps = launch.warmup + _PROFILER_WARMUP_STEPS + launch.steps
    with _make_profiler(launch, worker) as profiler:
        for step in range(total_steps):
            _loss, new_weights = training_step(weights, tokens)
            weights = [weight.requires_grad_() for weight in new_weights]
            worker.synchronize()
            if step == total_steps - 1 and worker.backend == Backend.GLOO:
                _add_gloo_metadata(profiler, worker)
            profiler.step()


def _make_profiler(launch: CaptureLaunch, worker: Worker) -> profile:
    """A profiler that saves this rank's trace after the last step."""
    activities = [ProfilerActivity.CPU]
    if worker.device.type == "cuda":
        activities.append(ProfilerActivity.CUDA)
    trace_file = worker.scratch / launch.files[worker.rank]
    return profile(
        activities=activities,
        schedule=schedule(
            wait=launch.warmup, warmup=_PROFILER_WARMUP_STEPS, active=launch.steps, repeat=1
        ),
        record_shapes=True,
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(trace_file)),
    )


def _add_gloo_metadata(profiler: profile, worker: Worker) -> None:
    """Add what a trace on gloo lacks: the device's name, and the group of each collective."""
    calls = []
    for entry in recorded_collectives():
        group_name, _description = entry["process_group"]
        calls.append((entry["time_created_ns"], group_name))
    profiler.add_metadata_json(GROUPS_KEY, json.dumps(calls))
    profiler.add_metadata_json(DEVICE_KEY, json.dumps(worker.info.device))


if __name__ == "__main__":
    os.environ["TORCH_FR_BUFFER_SIZE"] = str(_FLIGHT_RECORDER_ENTRIES)
    run_workers(CaptureLaunch, run_capture)
