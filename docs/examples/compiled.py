"""Time a compiled step whose weights are sharded, with and without `treering.install`.

torchrun --nproc-per-node 2 compiled.py [ESTIMATOR_FOLDER]
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

import treering

LAYERS = 4
WIDTH = 1024
TOKENS = 256
STEPS = 20

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
if len(sys.argv) > 1:
    treering.install(sys.argv[1])


@torch.compile
def loss(hidden, shards):
    for shard in shards:
        # As in SimpleFSDP: gather the weight here, and reduce-scatter its gradient.
        weight = shard.redistribute(mesh, [Replicate()]).to_local(grad_placements=[Partial()])
        hidden = hidden + torch.relu(hidden @ weight) / WIDTH
    return hidden.square().mean()


weights = [torch.randn(WIDTH, WIDTH, requires_grad=True) for _ in range(LAYERS)]
shards = [distribute_tensor(weight, mesh, [Shard(0)]) for weight in weights]
batch = torch.randn(TOKENS, WIDTH)
times_s = []
for _ in range(STEPS):
    start_s = time.perf_counter()
    loss(batch, shards).backward()
    times_s.append(time.perf_counter() - start_s)
if dist.get_rank() == 0:
    print(f"A step takes {1e3 * statistics.median(times_s):.0f} ms.")
dist.destroy_process_group()
