"""`treering.install` on real ranks. A wrong order of collectives hangs or gives wrong values."""

import logging
import os

import pytest
import torch
from torch._dynamo.utils import counters

import treering
from support.estimators import collective_rows, write_estimator
from support.parallel_models import all_gather, reduce_scatter
from support.ranks import spawn
from treering.pytorch import private, private_inductor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not private_inductor.has_scheduler(), reason="needs PyTorch 2.13"),
]
LAYERS = 6
WIDTH = 32


def write_link(folder, latency_us):
    """At 20 µs two weights fill a bucket."""
    rows = [
        row
        for name in ("all_gather", "reduce_scatter")
        for row in collective_rows(latency_us, GBs=0.025, collective=name)
    ]
    return write_estimator(folder, rows)


def step(hidden, shards):
    gradients = []
    for shard in shards:
        output = hidden @ all_gather(shard)
        gradients.append(reduce_scatter(hidden.t() @ output))
        hidden = output
    return gradients


class Job:
    """One rank's side of the scenarios."""

    def __init__(self, rank, folder):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"  # Shared, as on one host.
        torch.manual_seed(rank)
        self.rank = rank
        self.shards = [torch.randn(WIDTH // 2, WIDTH) / WIDTH**0.5 for _ in range(LAYERS)]
        self.log = []
        handler = logging.Handler()
        handler.emit = lambda record: self.log.append(record.getMessage())
        logging.getLogger("treering").addHandler(handler)

    def run(self, function, rows, *, dynamic=False, layers=LAYERS):
        """Run a step, and say what happened in it."""
        hidden = torch.randn(rows, WIDTH) / rows**0.5
        shards = self.shards[:layers]
        expected = step(hidden, shards)
        if dynamic:
            torch._dynamo.mark_dynamic(hidden, 0)
        self.log.clear()
        issued_before = len(private.recorded_collectives())
        hits_before = counters["inductor"]["fxgraph_cache_hit"]
        torch.testing.assert_close(function(hidden, shards), expected, rtol=1e-3, atol=1e-3)
        issued = private.recorded_collectives()[issued_before:]
        return {
            "issued": [[entry["profiling_name"], entry["input_sizes"]] for entry in issued],
            "cache_hit": counters["inductor"]["fxgraph_cache_hit"] > hits_before,
            "log": "\n".join(self.log),
        }


def fresh(function):
    torch.compiler.reset()
    return torch.compile(function)


def scenarios(rank, folder):
    job = Job(rank, folder)
    found = {}
    treering.install(f"{folder}/link")
    rows = [100, 1600][rank]
    found["symbolic"] = job.run(fresh(step), rows, dynamic=True)
    compiled = fresh(step)
    found["static"] = job.run(compiled, rows)

    torch._dynamo.config.recompile_limit = 1
    treering.install(f"{folder}/link")
    compiled = fresh(step)
    found["cache"] = job.run(compiled, [100, 700][rank])
    found["recompile"] = job.run(compiled, [300, 700][rank])
    torch._dynamo.config.recompile_limit = 8

    treering.install(f"{folder}/link", timeout_s=3)
    found["eager_peer"] = job.run(step if rank else fresh(step), 100, layers=4)

    treering.install(f"{folder}/link", spmd_check="raise", log_estimates=True)
    treering.dump_compiled_graphs(f"{folder}/graphs")
    compiled = fresh(step)
    found["checked"] = job.run(compiled, rows, dynamic=True, layers=5)
    private.set_graph_pass("dump", None)
    if rank == 0:
        job.log.clear()
        torch.compile(lambda x: x @ x)(torch.ones(4, 4))
        found["no_collective"] = job.log[:]
    found["checked_again"] = job.run(fresh(step), rows, dynamic=True, layers=3)

    try:
        treering.install(f"{folder}/{'link' if rank else 'other'}")
    except treering.SpmdError as error:
        found["other_tables"] = str(error)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hook")


@pytest.fixture(scope="module")
def ranks(folder):
    write_link(folder / "link", latency_us=20)
    write_link(folder / "other", latency_us=30)
    return spawn(scenarios, 2, folder, str(folder))


@pytest.mark.parametrize("scenario", ["symbolic", "static", "cache", "recompile"])
def test_ranks_with_unequal_batches_issue_the_same_merged_collectives(ranks, scenario):
    first, second = (found[scenario]["issued"] for found in ranks)
    assert first == second
    assert len(first) == LAYERS  # Half of the gathers and reduce-scatters.


def test_one_rank_alone_found_its_graph_in_the_cache(ranks):
    assert [found["cache"]["cache_hit"] for found in ranks] == [True, False]
    assert "a graph from the cache: the tables price" in ranks[0]["cache"]["log"]


def test_one_rank_alone_compiled_again_although_it_had_reached_its_limit(ranks):
    assert "merged 12 collectives into 6" in ranks[0]["recompile"]["log"]


def test_a_rank_that_compiles_alone_keeps_the_original_order_and_says_why(ranks):
    compiled, eager = (found["eager_peer"] for found in ranks)
    assert compiled["issued"] == eager["issued"]
    assert "rank 1 did not compile the same collectives within 3 s" in compiled["log"]


def test_only_rank_0_logs_one_line_for_a_graph(ranks):
    (line,) = ranks[0]["static"]["log"].splitlines()
    assert "of its time; merged 12 collectives into 6;" in line
    assert "predicted time" in line
    assert ranks[1]["static"]["log"] == ""


def test_the_spmd_check_passes_symbolic_batches_and_a_lone_graph_without_collectives(ranks, folder):
    (line,) = ranks[0]["no_collective"]
    assert "holds no collective" in line
    assert "merged 10 collectives" in ranks[0]["checked"]["log"]
    assert "merged 6 collectives" in ranks[0]["checked_again"]["log"]
    assert treering.compare_graphs((folder / "graphs").iterdir()).ok


def test_different_tables_are_refused_on_every_rank(ranks):
    for found in ranks:
        assert "differ in their estimator tables" in found["other_tables"]


class Model(torch.nn.Linear):
    def forward(self, hidden):  # Dynamo does not compile torch.nn's own code by itself.
        return hidden @ self.weight + self.bias


def under_ddp(rank, folder):
    job = Job(rank, folder)
    treering.install(f"{folder}/link")
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(Model(4, 4)))
    model(torch.ones(2, 4)).sum().backward()
    return job.log


def with_an_estimator_of_nccl(rank, folder):
    job = Job(rank, folder)
    treering.install(f"{folder}/link")
    return job.log


def test_an_estimator_of_another_backend_is_pointed_out(tmp_path):
    rows = [row | {"backend": "nccl"} for row in collective_rows(20, GBs=100)]
    write_estimator(tmp_path / "link", rows)
    (line,), _ = spawn(with_an_estimator_of_nccl, 2, tmp_path, str(tmp_path))
    assert "runs on gloo, but the estimator is of nccl" in line


def test_under_ddp_it_says_that_it_cannot_help(tmp_path):
    write_link(tmp_path / "link", latency_us=20)
    first, second = spawn(under_ddp, 2, tmp_path, str(tmp_path))
    assert "treering cannot help" in first[0]
    assert second == []
