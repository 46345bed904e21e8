"""Run a function of a test module on freshly spawned gloo ranks."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path


def spawn(function, world_size, folder, *arguments, timeout_s=400):
    """Each rank's JSON result. Spawned and not forked, so that addresses and hashes differ."""
    tests = str(Path(__file__).parents[1])
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": tests, "OMP_NUM_THREADS": "1"}
    task = [function.__code__.co_filename, function.__name__, str(folder), world_size, arguments]
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "support.ranks", json.dumps([rank, *task])], env=env
        )
        for rank in range(world_size)
    ]
    try:
        assert [rank.wait(timeout_s) for rank in ranks] == [0] * world_size
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"result{rank}.json").read_text()) for rank in range(world_size)]


if __name__ == "__main__":
    import torch.distributed as dist

    rank, file, name, folder, world_size, arguments = json.loads(sys.argv[1])
    dist.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size
    )
    result = runpy.run_path(file)[name](rank, *arguments)
    Path(folder, f"result{rank}.json").write_text(json.dumps(result))
    dist.barrier()
    os._exit(0)
