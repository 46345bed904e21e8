"""Large made-up inputs: many logs, a huge job, many graphs, and the fabric's default sweep.

PYTHONPATH=tests python tests/benchmarks/scale.py [sweeps] [topology] [graphs] [fabric]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import cost, show

from support import debug_logs, perf_logs
from support.workflow import Workflow
from treering.graphs.format import GraphOf, Node, write_graph


def sweeps(folder):
    """2,000 node pairs with 31 sizes each, through Snakemake up to the report and the manifest."""
    rng, sizes = np.random.default_rng(0), [8 << power for power in range(31)]
    for cycles in (1, 10):
        workflow = Workflow(folder / str(cycles), {"sweeps": {"pairs": {"logs": "*.log"}}})
        for index in range(2000):
            hosts = [f"node{n}" for n in rng.choice(200, 2, replace=False)]
            points = perf_logs.line_points(
                20, 30 if "node7" in hosts else 45, rng, 0.02, cycles, sizes=sizes
            )
            (workflow.folder / f"{index}.log").write_text(perf_logs.perf_log(points, hosts))
        start = time.perf_counter()
        workflow.run("all")
        suspects = (workflow.results / "sweeps/pairs/suspect_hosts.csv").read_text().split()[1:]
        print(
            f"2,000 logs, {2000 * 31 * cycles:,} rows: {time.perf_counter() - start:.1f} s, "
            f"suspects {suspects}"
        )


def topology(folder):
    """16,384 ranks and 16 channels, with rings and transports, in 500 MB of other output."""
    trees = [debug_logs.wiring(2048, 8, channel % 2) for channel in range(16)]
    other = "step 1200 | loss 2.3456 | lr 3.0e-04 | grad norm 0.98 | 41234 tokens/s | 63.2 GiB\n"
    with (folder / "job.log").open("w") as file:
        for rank in range(16384):
            file.write(
                debug_logs.rank_lines(rank, trees, 8, details=True)
                + other * (500_000_000 // 16384 // len(other) + 1)
            )
    check = (
        f"assert list(read_topology_log({str(folder / 'job.log')!r}).channels.status) == "
        "['valid'] * 16"
    )
    show("read_topology_log", cost("from treering import read_topology_log", check))


def graphs(folder):
    """1,024 ranks of 5,000 nodes, each with its own groups and offsets. One has a node too many."""
    value = {"shape": [8, 2048, 4096], "strides": [8388608, 4096, 1], "dtype": "bfloat16"}
    for rank in range(1024):
        first, nodes = rank // 8 * 8, [Node("x", "placeholder", "x", value=value)]
        groups = {f"tp{rank // 8}": f"{first}..{first + 7}"}
        for index in range(4999 + (rank == 700)):
            args, target = {"self": {"node": nodes[-1].name}}, f"aten.op{index % 7}.default"
            if index % 50 == 0:
                args, target = (
                    args | {"group_name": {"group": f"tp{rank // 8}"}},
                    "_c10d_functional.all_reduce.default",
                )
            elif index % 500 == 1:
                args, target = args | {"start": rank, "end": rank + 8}, "aten.slice.Tensor"
            nodes.append(
                Node(
                    f"node_{index}",
                    "call_function",
                    target,
                    args,
                    value,
                    source=f"model.py:{index % 300} hidden = block(hidden)",
                )
            )
        write_graph(GraphOf(rank=rank, groups=groups, nodes=nodes), folder / f"{rank}.json")
    check = f"assert compare_graphs(Path({str(folder)!r}).iterdir()).odd_ranks == [700]"
    show(
        "compare_graphs",
        cost("from pathlib import Path; from treering import compare_graphs", check),
    )


def fabric(folder):
    setup = "from treering.chipsim.hops import FabricSpec, Hops, simulate_hops"
    show("80 simulated points", cost(setup, "list(simulate_hops(Hops(), FabricSpec()))"))


if __name__ == "__main__":
    for benchmark in (sweeps, topology, graphs, fabric):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
