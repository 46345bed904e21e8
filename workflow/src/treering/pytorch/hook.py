"""Wire an estimator into torch.compile's overlap scheduler."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
import torch.distributed as dist
from torch import fx

from treering.config.workloads import Workload
from treering.core.errors import StrPath, TreeringError
from treering.core.phrases import numbered
from treering.estimators.estimator import Estimator
from treering.ops.calls import CollectiveCall
from treering.pytorch import private
from treering.pytorch.describe import describe_node
from treering.pytorch.live import SpmdError, check_among, has_peers, meet, own_set

logger = logging.getLogger(__name__)


def install(
    directory: StrPath,
    *,
    spmd_check: Literal["warn", "raise"] | bool = False,
    rank_sets: Sequence[Sequence[int]] = (),
    ranks_per_node: int | None = None,
    log_estimates: bool = False,
    timeout_s: float = 60,
) -> Estimator:
    """Have torch.compile reorder collectives by the estimator in `directory`. Call it on all ranks.

    Ranks that hold different tables get an SpmdError: at once if the process group exists, and
    else at the first compile. `spmd_check` compares each graph across ranks before it is
    scheduled, and True means "raise". `ranks_per_node` defaults to torchrun's LOCAL_WORLD_SIZE.
    With `rank_sets`, a compile waits only for its own set: pipeline stages compile in turn.
    `log_estimates` writes each node's estimate beside PyTorch's own to the TORCH_TRACE log.
    """
    if spmd_check not in ("warn", "raise", True, False):
        raise ValueError(f'spmd_check must be "warn", "raise" or False, not {spmd_check!r}')
    options = private.scheduler_options()
    if not hasattr(options, "compute_estimator"):
        raise TreeringError(f"install needs PyTorch 2.13 or later, not {torch.__version__}")
    per_node = ranks_per_node or int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or None
    estimator = Estimator.load(directory, ranks_per_node=per_node)
    is_early = not (dist.is_available() and dist.is_initialized())
    agreement = _Agreement(estimator.digest, timeout_s, rank_sets if is_early else ())
    if not is_early:
        agreement()
    options.enable_overlap_scheduling = True
    options.custom_runtime_estimation = estimator
    # The benchmark mode reads a cache on disk before it asks the estimator.
    options.compute_estimator = options.collective_estimator = "analytical"
    # Each of these would overrule the estimator: for fusible ops, and for FSDP's collectives.
    options.enable_fusion_regions = options.pre_bucketing_fsdp_collectives = False
    if not torch.cuda.is_available():
        assumed = Workload()
        private.assume_device(assumed.peak_tflops, assumed.memory_GBs)

    def check(module: fx.GraphModule) -> None:
        if has_peers():
            check_among(own_set(rank_sets), module, spmd_check != "warn", timeout_s)

    private.set_graph_pass("tables", agreement if is_early else None)
    private.set_graph_pass("spmd", check if spmd_check else None)
    private.set_graph_pass("log", partial(_log_estimates, estimator) if log_estimates else None)
    return estimator


class _Agreement:
    """PyTorch never aligns custom estimates, so different tables would hang the job much later."""

    def __init__(self, digest: str, timeout_s: float, rank_sets: Sequence[Sequence[int]]) -> None:
        self.digest = digest
        self.rank_sets = rank_sets
        self.timeout_s = timeout_s
        self.is_reached = False

    def __call__(self, _: fx.GraphModule | None = None) -> None:
        if self.is_reached or not has_peers():
            return
        holders: dict[bytes, list[int]] = defaultdict(list)
        try:
            with meet("tables", own_set(self.rank_sets), self.timeout_s) as meeting:
                meeting.post("digest", self.digest.encode())
                for rank, digest in meeting.collect("digest", meeting.ranks).items():
                    holders[digest].append(rank)
                if len(holders) > 1:
                    meeting.adjourn()
        except SpmdError as error:
            raise SpmdError(f"treering.install must be called on every rank, but {error}") from None
        if len(holders) > 1:
            sides = "; ".join(
                f"{numbered('rank', ranks)}: {d.decode()}" for d, ranks in holders.items()
            )
            raise SpmdError(
                f"the ranks differ in their estimator tables or ranks_per_node ({sides})"
            )
        self.is_reached = True


def analytical_us(node: fx.Node) -> float | None:
    """PyTorch's own figure, or None where its formulas cannot handle the node."""
    try:
        return 1e3 * private.analytical_ms(node, isinstance(describe_node(node), CollectiveCall))
    except Exception as error:  # Custom ops bring formulas of their own, which can raise anything.
        logger.debug("no analytical figure for %s: %s", node.name, error)
        return None


def _log_estimates(estimator: Estimator, module: fx.GraphModule) -> None:
    def table() -> str:
        lines = ["node\ttarget\ttreering_us\tanalytical_us\tsource"]
        for node in module.graph.nodes:
            if node.op == "call_function":
                ours, theirs = estimator.estimate(node), analytical_us(node)
                times = ["" if t is None else f"{t:.4g}" for t in (ours and ours.time_us, theirs)]
                lines.append(
                    "\t".join(
                        [node.name, str(node.target), *times, ours.source if ours else "no answer"]
                    )
                )
        return "\n".join(lines)

    private.log_artifact("treering_estimates", table)
