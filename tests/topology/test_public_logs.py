from collections import Counter
from typing import NamedTuple

import pytest

from treering import read_topology_log
from treering.core.tables import rows_of


class TreeFacts(NamedTuple):
    roots: tuple[int, ...]
    depths: tuple[int, ...]
    halves: str


class CommunicatorFacts(NamedTuple):
    world_size: int
    comm_id: str | None
    ranks_with_trees: int
    hosts: int
    tree_channels: int
    trees_truncated: bool
    trees: TreeFacts | None  # Only for a valid communicator.


def facts_found(topology):
    # The reference lists only communicators that logged a tree.
    for row in rows_of(topology.communicators.query("ranks_with_trees > 0")):
        trees = None
        if row["status"] == "valid":
            channels = topology.channels[topology.channels.communicator == row["communicator"]]
            halves = "".join(channels.double_tree.dropna())
            trees = TreeFacts(tuple(channels.root), tuple(channels.max_depth), halves)
        yield CommunicatorFacts(
            world_size=row["world_size"],
            comm_id=row["comm_id"],
            ranks_with_trees=row["ranks_with_trees"],
            hosts=row["hosts"],
            tree_channels=row["tree_channels"],
            trees_truncated=row["trees_truncated"],
            trees=trees,
        )


def facts_expected(reference):
    for communicator in reference["communicators"]:
        trees = None
        if communicator.get("valid"):
            halves = communicator.get("dtree_per_channel", "")
            trees = TreeFacts(tuple(communicator["roots"]), tuple(communicator["depths"]), halves)
        yield CommunicatorFacts(
            world_size=communicator["n_ranks"],
            comm_id=communicator.get("comm_id"),
            ranks_with_trees=communicator["ranks_with_trees"],
            hosts=communicator["n_hosts"],
            tree_channels=communicator["tree_channels"],
            trees_truncated=communicator["trees_truncated"],
            trees=trees,
        )


@pytest.mark.slow
def test_the_warnings_of_a_normal_shutdown_are_a_short_list_without_an_error(corpus):
    topology = read_topology_log(corpus / "incidents/warnings_only_8node.log.gz")
    assert list(topology.warnings["count"]) == [64, 301, 301]
    assert set(topology.warnings.effect) == {"harmless"}
    assert len(topology.hosts) == 8
    assert "error" not in {finding.level for finding in topology.findings}


@pytest.mark.slow
def test_every_public_log_gives_its_facts(expected):
    references = expected("nccl-logs")
    assert len(references) == 12
    for path, reference in references.items():
        topology = read_topology_log(path)
        assert set(topology.communicators.status) <= {"valid", "incomplete"}, path
        for finding in topology.findings:
            assert finding.level != "error", path
            assert finding.code not in ("nic_mismatch", "network_within_host"), path
        assert Counter(facts_found(topology)) == Counter(facts_expected(reference)), path
