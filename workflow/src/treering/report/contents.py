"""Which tables and columns of each stage the report shows."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from treering.core.phrases import listed
from treering.core.tables import Table, rows_of
from treering.estimators import schemas as estimators
from treering.estimators.estimator import Estimator
from treering.hops import schemas as hops
from treering.sweeps import schemas as sweeps
from treering.topology import schemas as topology
from treering.traces import schemas as traces
from treering.workloads import schemas as workloads


class Shown(NamedTuple):
    title: str
    file: str
    table: Table
    columns: str = ""  # Empty for all. Columns without a value are left out.
    is_key: bool = False  # Open in the page, and part of the summary.


class Contents(NamedTuple):
    title: str
    label: str
    origin: Callable[[Path], str]
    tables: list[Shown]
    texts: tuple[str, ...] = ()
    own_tables: tuple[Shown, ...] = ()


def _origin_in(table: Table, file: str, template: str) -> Callable[[Path], str]:
    def origin(folder: Path) -> str:
        texts = {
            template.format_map(row).replace("None on ", "")
            for row in rows_of(table.read(folder / file))
        }
        return listed(sorted(texts), 4)

    return origin


_MEASURED_ON = "{origin}, {backend} on {device}"
_CURVE = "collective world_size nodes algorithm protocol channels variant dtype mode"

STAGES = {
    "sweeps": Contents(
        "Sweeps",
        "sweep",
        _origin_in(sweeps.CURVES, "curves.csv", _MEASURED_ON),
        [
            Shown(
                "Winner segments",
                "winner_segments.csv",
                sweeps.WINNER_SEGMENTS,
                "collective world_size nodes dtype winner start_bytes end_bytes points "
                "median_winner_margin_percent evidence",
                is_key=True,
            ),
            Shown(
                "Curves",
                "curves.csv",
                sweeps.CURVES,
                f"{_CURVE} base_latency_us peak_busbw_GBs saturated half_bandwidth_bytes dips",
                is_key=True,
            ),
            Shown("Suspect hosts", "suspect_hosts.csv", sweeps.SUSPECT_HOSTS, is_key=True),
            Shown(
                "Slow runs",
                "outliers.csv",
                sweeps.OUTLIERS,
                "collective world_size hosts sizes slowdown_percent file",
            ),
            Shown(
                "Points",
                "summary.csv",
                sweeps.SUMMARY,
                f"{_CURVE} size_bytes samples median_time_us p95_time_us cycle_cv_percent "
                "median_busbw_GBs",
            ),
            Shown(
                "Runs",
                "runs.csv",
                sweeps.RUNS,
                "file run collective world_size nodes rows used problem",
            ),
        ],
    ),
    "topology": Contents(
        "Topology",
        "topology",
        _origin_in(topology.COMMUNICATORS, "communicators.csv", "{origin}, {library}"),
        [
            Shown(
                "Communicators",
                "communicators.csv",
                topology.COMMUNICATORS,
                "communicator world_size nodes status ranks_logged channels tree_channels detail",
                is_key=True,
            ),
            Shown("Trees", "active_tree_summary.csv", topology.CHANNELS),
            Shown("What NCCL chose", "tuning_choices.csv", topology.TUNING_CHOICES),
            Shown("NCCL's own model", "tuning_model.csv", topology.TUNING_MODEL),
        ],
        own_tables=(Shown("Double binary trees", "dtree_summary.csv", topology.DTREE_SUMMARY),),
    ),
    "traces": Contents(
        "Traces",
        "trace",
        _origin_in(traces.TRACES, "traces.csv", _MEASURED_ON),
        [
            Shown("Waiting by rank", "waits.csv", traces.WAITS, is_key=True),
            Shown(
                "Steps",
                "steps.csv",
                traces.STEPS,
                "rank step time_kind span_us compute_us overlapped_communication_us "
                "exposed_communication_us copy_us idle_us",
            ),
            Shown("Top ops", "top_ops.csv", traces.TOP_OPS),
            Shown(
                "Files",
                "traces.csv",
                traces.TRACES,
                "trace rank total_events kernels collectives kernel_time_us linked_us no_shapes_us "
                "graph_replay_us no_op_us no_launch_us",
            ),
        ],
    ),
    "estimators": Contents(
        "Estimators",
        "estimator",
        lambda folder: Estimator.load(folder).origin,
        [
            Shown(
                "Accuracy on its own points, each left out",
                "accuracy.csv",
                estimators.ACCURACY,
                is_key=True,
            ),
            Shown("Sizes worth measuring next", "next_sizes.csv", estimators.NEXT_SIZES),
        ],
    ),
    "workloads": Contents(
        "Workloads",
        "workload",
        workloads.read_origin,
        [
            Shown("Coverage", "coverage.csv", workloads.COVERAGE, is_key=True),
            Shown("Predicted step", "schedules.csv", workloads.SCHEDULES, is_key=True),
            Shown("What is missed, by the time at stake", "gaps.csv", workloads.GAPS),
            Shown("Predicted step by world size", "scaling.csv", workloads.SCALING),
        ],
        texts=("spmd.txt",),
    ),
    "hops": Contents(
        "Hops",
        "hops",
        _origin_in(hops.FITS, "fits.csv", _MEASURED_ON),
        [
            Shown(
                "Latency and bandwidth",
                "fits.csv",
                hops.FITS,
                "hop label path latency_ns bandwidth_GBs crossover_bytes",
                is_key=True,
            ),
            Shown("Slow links", "slow_links.csv", hops.SLOW_LINKS, is_key=True),
            Shown("Points", "summary.csv", hops.SUMMARY, "hop size_bytes path total_ns stall_ns"),
        ],
    ),
}
