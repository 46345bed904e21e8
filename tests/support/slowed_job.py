"""Train a small model on gloo under the profiler, with a planted fault.

python slowed_job.py FOLDER FAULT,FAULT... RANK WORLD_SIZE

A fault slows the last rank, except `loader`, which slows all.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import profile, schedule
from torch.utils.data import DataLoader, Dataset

FAULTS = ("none", "loader", "one_loader", "pause", "compute")
DELAY_S = 0.25
BATCH = 128
WIDTH = 256
STEPS = 6


class Samples(Dataset):
    def __init__(self, delay_s):
        self.delay_s = delay_s
        self.data = torch.randn(STEPS * BATCH, WIDTH)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        if index % BATCH == 0:
            time.sleep(self.delay_s)
        return self.data[index]


def train(model, fault, is_last, file):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    has_slow_loader = fault == "loader" or (fault == "one_loader" and is_last)
    loader = DataLoader(Samples(DELAY_S if has_slow_loader else 0), batch_size=BATCH)
    steps = schedule(wait=1, warmup=1, active=STEPS - 2, repeat=1)
    with profile(schedule=steps, record_shapes=True) as profiler:
        for batch in loader:
            if is_last and fault == "pause":
                time.sleep(DELAY_S)
            if is_last and fault == "compute":
                batch = batch.repeat(32, 1)
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            profiler.step()
    file.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(file))


def main(folder, faults, rank, world_size):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size
    )
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)]
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    for fault in faults:
        train(model, fault, rank == world_size - 1, folder / fault / f"rank{rank}.json")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2].split(","), int(sys.argv[3]), int(sys.argv[4]))
