"""CPU time and peak memory of one call, in a process of its own."""

import json
import subprocess
import sys

_PROGRAM = """
import json, re, time
{setup}
start, wall = time.process_time(), time.perf_counter()
{statement}
cpu_s, wall_s = time.process_time() - start, time.perf_counter() - wall
peak_kb = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps({{"cpu_s": cpu_s, "wall_s": wall_s, "peak_MB": int(peak_kb) / 1e3}}))
"""


def cost(setup, statement, repeats=1):
    """The quickest of some runs. Imports in `setup` are not timed, but count towards the memory."""
    command = [sys.executable, "-c", _PROGRAM.format(setup=setup, statement=statement)]
    outputs = [
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout for _ in range(repeats)
    ]
    return min(
        (json.loads(output.splitlines()[-1]) for output in outputs), key=lambda own: own["cpu_s"]
    )


def show(name, found):
    print(
        f"{name:<44} {found['cpu_s']:8.3f} s CPU {found['wall_s']:8.3f} s "
        f"{found['peak_MB']:6.0f} MB",
        flush=True,
    )
    return found
