"""Time whole runs, from nothing to the report, beside a checkout of an earlier release.

PYTHONPATH=tests python tests/benchmarks/runs.py CORPUS OLD_CHECKOUT [log] [mixed] [cluster] [demo]

Release 0.1 also needs `pip install --target OLD_CHECKOUT/workflow/src zstandard`.
"""

import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import yaml

from support.workflow import ROOT


def one_log(corpus, folder):
    return {
        "sweeps": {"a": {"logs": str(corpus / "nccl-tests/h100_1node_n8_five_collectives.log")}}
    }


def mixed(corpus, folder):
    return one_log(corpus, folder) | {
        "topologies": {"job": {"logs": str(corpus / "nccl-logs/nccl2.22_h100_2node_n8.log")}},
        "traces": {"dlrm": {"files": str(corpus / "traces/v100_dlrm_8ranks_2023/*.json.gz")}},
        "estimators": {"swept": {"sweeps": ["a"]}, "traced": {"traces": ["dlrm"]}},
    }


def cluster(corpus, folder):
    with tarfile.open(corpus / "acceptance/faulty_17_hosts.tar.xz") as archive:
        archive.extractall(folder / "logs", filter="data")
    return {"sweeps": {"a": {"logs": str(folder / "logs/**/*.log")}}}


def demo(corpus, folder):
    """No config, so each release runs its own demo, as `make run` does."""
    return {}


CONFIGS = {"log": one_log, "mixed": mixed, "cluster": cluster, "demo": demo}


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_run(checkout, config, folder):
    """The wall time and CPU time of `treering run`, and the lines that it printed."""
    (folder / "config").mkdir(parents=True)
    if config:
        (folder / "config/config.yaml").write_text(yaml.safe_dump(config))
    env = os.environ | {"PYTHONPATH": str(checkout / "workflow/src")}
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", checkout / "workflow/src"], check=True
    )
    wall_start_s = time.perf_counter()
    cpu_start_s = children_cpu_s()
    console = subprocess.check_output(
        [Path(sys.executable).with_name("treering"), "run", "--cores", "8"],
        cwd=folder,
        env=env,
        stderr=subprocess.STDOUT,
    )
    wall_s = time.perf_counter() - wall_start_s
    return wall_s, children_cpu_s() - cpu_start_s, len(console.splitlines())


if __name__ == "__main__":
    corpus, old_checkout = (Path(word).resolve() for word in sys.argv[1:3])
    for name in sys.argv[3:] or CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            config = CONFIGS[name](corpus, Path(folder))
            old = time_run(old_checkout, config, Path(folder, "old"))
            new = time_run(ROOT, config, Path(folder, "new"))
        print(
            f"{name}: {old[0]:.1f} -> {new[0]:.1f} s ({new[0] / old[0]:.2f}), "
            f"CPU {old[1]:.1f} -> {new[1]:.1f} s ({new[1] / old[1]:.2f}), "
            f"{old[2]} -> {new[2]} lines",
            flush=True,
        )
