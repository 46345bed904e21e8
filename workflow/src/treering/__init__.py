"""Measure, check and predict the collectives of a GPU cluster.

What `__all__` lists is public and stays compatible. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treering.core.errors import InputError
    from treering.estimators.collective_model import CollectiveModel
    from treering.estimators.estimate import Estimate
    from treering.estimators.estimator import Estimator
    from treering.graphs.compare import SpmdReport, compare_graphs
    from treering.pytorch.dump import dump_compiled_graphs, dump_graph
    from treering.pytorch.hook import install
    from treering.pytorch.live import SpmdError, check_spmd
    from treering.sweeps.read import read_perf_log
    from treering.topology.double_tree import double_binary_tree
    from treering.topology.read import Topology, read_topology_log
    from treering.traces.ingest import ingest_trace
    from treering.workloads.coverage import coverage_report

__all__ = [
    "CollectiveModel",
    "Estimate",
    "Estimator",
    "InputError",
    "SpmdError",
    "SpmdReport",
    "Topology",
    "check_spmd",
    "compare_graphs",
    "coverage_report",
    "double_binary_tree",
    "dump_compiled_graphs",
    "dump_graph",
    "ingest_trace",
    "install",
    "read_perf_log",
    "read_topology_log",
]

# Loaded on first use, so that a job pays only for the stage that it runs.
_HOMES = {
    "CollectiveModel": "estimators.collective_model",
    "Estimate": "estimators.estimate",
    "Estimator": "estimators.estimator",
    "InputError": "core.errors",
    "Topology": "topology.read",
    "SpmdError": "pytorch.live",
    "SpmdReport": "graphs.compare",
    "check_spmd": "pytorch.live",
    "compare_graphs": "graphs.compare",
    "coverage_report": "workloads.coverage",
    "dump_compiled_graphs": "pytorch.dump",
    "dump_graph": "pytorch.dump",
    "double_binary_tree": "topology.double_tree",
    "ingest_trace": "traces.ingest",
    "install": "pytorch.hook",
    "read_perf_log": "sweeps.read",
    "read_topology_log": "topology.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'treering' has no attribute {name!r}")
    return getattr(import_module(f"treering.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
