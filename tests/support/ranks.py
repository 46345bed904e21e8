"""Run a function of a test module on several gloo ranks, each in a new Python process."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

TESTS_DIR = Path(__file__).parents[1]


def spawn(function, world_size, folder, *arguments, timeout_s=400):
    """Call `function(rank, *arguments)` on every rank, and return the results in rank order.

    Arguments and results travel as JSON. The ranks are spawned and not forked, so that their
    memory addresses and string hashes differ, as they do in a real job.
    """
    task = {
        "file": function.__code__.co_filename,
        "function_name": function.__name__,
        "folder": str(folder),
        "world_size": world_size,
        "arguments": arguments,
    }
    processes = [_start_rank({"rank": rank, **task}) for rank in range(world_size)]
    try:
        for rank, process in enumerate(processes):
            status = process.wait(timeout_s)
            assert status == 0, f"rank {rank} exited with status {status}"
    finally:
        for process in processes:
            process.kill()
    return [json.loads(_result_file(folder, rank).read_text()) for rank in range(world_size)]


def _start_rank(task):
    # The caller's PYTHONPATH stays, so that the ranks import the same treering as the test.
    search_path = [str(TESTS_DIR)]
    if inherited := os.environ.get("PYTHONPATH"):
        search_path.append(inherited)
    environment = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join(search_path),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "support.ranks", json.dumps(task)]
    return subprocess.Popen(command, env=environment)


def _result_file(folder, rank):
    return Path(folder, f"result{rank}.json")


def _run_rank(rank, file, function_name, folder, world_size, arguments):
    import torch.distributed as dist

    dist.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size
    )
    function = runpy.run_path(file)[function_name]
    result = function(rank, *arguments)
    _result_file(folder, rank).write_text(json.dumps(result))
    dist.barrier()
    os._exit(0)  # Skips torch's slow shutdown.


if __name__ == "__main__":
    _run_rank(**json.loads(sys.argv[1]))
