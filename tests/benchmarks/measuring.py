"""Measure the time and peak memory of a Python statement, in a new process."""

import json
import subprocess
import sys

_PROGRAM = """
import json, re, time

{setup}

cpu_start_s = time.process_time()
wall_start_s = time.perf_counter()
{statement}
cpu_s = time.process_time() - cpu_start_s
wall_s = time.perf_counter() - wall_start_s

peak_kB = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps({{"cpu_s": cpu_s, "wall_s": wall_s, "peak_MB": peak_kB / 1e3}}))
"""


def cost(setup, statement, repeats=1):
    """Run a statement, and return `cpu_s`, `wall_s` and `peak_MB` of its quickest repeat.

    `setup` runs first. It is not timed, but it counts towards the memory.
    """
    program = _PROGRAM.format(setup=setup, statement=statement)
    costs = [_run_once(program) for _ in range(repeats)]
    return min(costs, key=lambda measured: measured["cpu_s"])


def _run_once(program):
    process = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    last_line = process.stdout.splitlines()[-1]
    return json.loads(last_line)


def show(name, measured):
    """Print a result of `cost` as one line, and return it."""
    print(
        f"{name:<44} {measured['cpu_s']:8.3f} s CPU {measured['wall_s']:8.3f} s "
        f"{measured['peak_MB']:6.0f} MB",
        flush=True,
    )
    return measured
