import gzip
import re
from collections import Counter

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.debug_logs import debug_log, prefix, rank_lines, wiring
from treering import InputError, double_binary_tree, read_topology_log
from treering.core.tables import rows_of
from treering.figures.topology import draw_topology
from treering.topology.double_tree import summarize_double_trees
from treering.topology.grammar import parse_trees

START = prefix(0, 2)


def statuses(path):
    return list(read_topology_log(path).communicators.status)


def warnings_of(path):
    return " ".join(f.finding for f in read_topology_log(path).findings if f.level == "warning")


def test_every_public_log_gives_its_facts(expected):
    files = expected("nccl-logs")
    assert len(files) == 12
    for path, facts in files.items():
        topology, found = read_topology_log(path), Counter()
        assert set(topology.communicators.status) <= {"valid", "incomplete"}
        # The reference lists only communicators that logged a tree.
        for each in rows_of(topology.communicators.query("ranks_with_trees > 0")):
            own = topology.channels[topology.channels.communicator == each["communicator"]]
            shape = [own.root.tolist(), own.max_depth.tolist(), "".join(own.double_tree.dropna())]
            keys = (
                "world_size",
                "comm_id",
                "ranks_with_trees",
                "hosts",
                "tree_channels",
                "trees_truncated",
            )
            found[str([*map(each.get, keys), each["status"] == "valid" and shape])] += 1
        keys = (
            "n_ranks",
            "comm_id",
            "ranks_with_trees",
            "n_hosts",
            "tree_channels",
            "trees_truncated",
        )
        assert found == Counter(
            str(
                [
                    *map(c.get, keys),
                    c.get("valid", False)
                    and [c["roots"], c["depths"], c.get("dtree_per_channel", "")],
                ]
            )
            for c in facts["communicators"]
        ), path


def test_double_binary_trees_equal_nccls_own(corpus):
    reference = pd.read_csv(corpus / "double_binary_trees.csv").groupby("nodes")
    assert len(reference) == 68
    for nodes, trees in reference:
        pd.testing.assert_frame_equal(
            double_binary_tree(nodes), trees.drop(columns="nodes").reset_index(drop=True)
        )


def test_the_two_trees_share_an_inner_node_only_when_shifted():
    summary = summarize_double_trees(range(1, 17)).set_index("nodes")
    assert summary.loc[4].tolist() == ["mirror", 0, 3, 2, 2, "0 2", "1 3", "", 0]
    assert list(summary.internal_overlap_count) == [0, *[0, 1] * 7, 0]
    assert (summary.construction[1], summary.construction[5], summary.t1_root[5]) == (
        "trivial",
        "shift",
        1,
    )


@pytest.mark.parametrize("grammar", ["2.4", "2.5", "2.8"])
def test_every_grammar_gives_the_same_tree(write, grammar):
    channel = rows_of(read_topology_log(write(debug_log(4, 2, grammar=grammar))).channels)[0]
    wanted = {
        "root": 0,
        "max_depth": 3,
        "max_out_degree": 3,
        "edges": 7,
        "cross_node_edges": 3,
        "double_tree": "0",
        "status": "valid",
    }
    assert {key: channel[key] for key in wanted} == wanted


def test_one_node_is_a_chain_and_another_shape_follows_neither_tree(write):
    assert read_topology_log(write(debug_log(1, 3))).channels.chain_order[0] == "0 > 1 > 2"
    assert (
        read_topology_log(
            write(debug_log(per_node=1, trees=[wiring(1, 4, 0)]))
        ).channels.double_tree[0]
        == "neither"
    )


@given(st.integers(1, 6), st.integers(1, 4), st.sampled_from(["0xabc", None]), st.data())
def test_one_corrupt_edge_is_always_invalid(tmp_path_factory, nodes, per_node, comm_id, data):
    trees, size = [wiring(nodes, per_node, half) for half in (0, 1)], nodes * per_node
    tree, rank = data.draw(st.sampled_from(trees)), data.draw(st.integers(0, size - 1))
    ends, slot = [tree[rank][0], *tree[rank][1]], data.draw(st.integers(0, 3))
    value = data.draw(st.integers(-1, size))
    assume(value != ends[slot])
    ends[slot] = value
    tree[rank] = (ends[0], ends[1:])
    path = tmp_path_factory.getbasetemp() / "corrupt.log"
    path.write_text(debug_log(per_node=per_node, trees=trees, comm_id=comm_id))
    topology = read_topology_log(path)
    assert list(topology.communicators.status) == ["invalid"]
    assert "rank" in topology.problems[0].problem
    assert "Trees" in path.read_text().splitlines()[topology.problems[0].line - 1]


def test_a_cycle_apart_from_the_root_is_invalid(write):
    tree = {0: (-1, [-1] * 3), 1: (3, [2, -1, -1]), 2: (1, [3, -1, -1]), 3: (2, [1, -1, -1])}
    assert "ranks 1-3 form a cycle" in warnings_of(write(debug_log(trees=[tree])))


def test_a_ring_must_be_one_cycle(write):
    steps = "".join(f"{prefix(r, 2)}Ring 00 : {r ^ 1} -> {r} -> {r ^ 1}\n" for r in range(4))
    assert "close a ring without the other ranks" in warnings_of(write(steps + debug_log()))
    assert set(read_topology_log(write(debug_log(details=True))).rings.status) == {"valid"}


@given(st.integers(0, 400))
def test_a_log_cut_anywhere_is_never_invalid(tmp_path_factory, lost):
    """Rank 12's parent could otherwise be read as rank 1."""
    text, path = debug_log(4, 4), tmp_path_factory.getbasetemp() / "cut.log"
    path.write_text(text[: len(text) - lost])
    assert statuses(path) in (["valid"], ["incomplete"])


def test_a_line_at_the_cap_loses_its_last_entry():
    whole = "Trees" + "".join(f" [{channel}] 1/-1/-1->100->127" for channel in range(64))
    message = whole[: whole.index(" [40]") - 1]
    assert message.endswith("->12")
    trees = parse_trees(message, prefix_chars=1023 - len(message), ended=True)
    assert (len(trees.entries), trees.cut, {e.parent for e in trees.entries.values()}) == (
        39,
        True,
        {127},
    )


def test_a_torn_line_is_not_read_as_whole(write):
    lines = debug_log(4, 4).splitlines(keepends=True)
    lines[26] = lines[26].replace("->13->12\n", "->13->1")  # The next message is glued on.
    topology = read_topology_log(write("".join(lines)))
    assert (list(topology.communicators.status), list(topology.channels.status)) == (
        ["valid"],
        ["valid", "incomplete"],
    )


def test_files_per_process_gzip_and_training_output_make_no_difference(write):
    trees = [wiring(2, 2, half) for half in (0, 1)]
    texts = [f"loss 0.3\r 50%| 1it/s\n[rank{r}]: " + rank_lines(r, trees, 2) for r in range(4)]
    files = [write(gzip.compress(text.encode()), f"{rank}.gz") for rank, text in enumerate(texts)]
    topology = read_topology_log(
        *files, write(debug_log(), "merged.log"), write("nothing", "other.log")
    )
    assert rows_of(topology.communicators[["world_size", "nodes", "status"]]) == [
        {"world_size": 4, "nodes": 2, "status": "valid"}
    ]
    assert ["other.log" in problem.file for problem in topology.problems] == [True]


def test_missing_ranks_are_incomplete(write):
    found = read_topology_log(
        write("".join(debug_log().splitlines(keepends=True)[:4]))
    ).communicators
    assert (found.status[0], found.detail[0]) == (
        "incomplete",
        "the log has nothing from ranks 2-3",
    )


def test_equal_communicators_are_told_apart_by_id_or_by_links_or_not_at_all(write):
    def two(first_id, second_id, details=False):
        return write(
            "".join(
                debug_log(1, 4, host=h, comm_id=i, details=details)
                for h, i in (("a", first_id), ("b", second_id))
            )
        )

    assert statuses(two("0xa", "0xb")) == ["valid", "valid"]
    assert statuses(two(None, None, details=True)) == ["valid", "valid"]
    assert statuses(two(None, None)) == ["ambiguous"]


def test_nccls_node_count_wins_over_host_names(write):
    """With NCCL_HOSTID, the ranks of one host are nodes of their own."""
    counts = "".join(
        f"{prefix(r, 1, 'a')}comm 0x{r + 16:x} rank {r} nRanks 4 nNodes 4 localRanks 1 "
        "localRank 0 MNNVL 0\n"
        for r in range(4)
    )
    topology = read_topology_log(write(counts + debug_log(4, 1, host="a")))
    assert (topology.communicators.nodes[0], list(topology.channels.double_tree)) == (4, ["0", "1"])


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (
            "-> 0[0] [send] via NET/IB/0/GDRDMA",
            "-> 0[0] [send] via NET/Socket/0",
            "node1 (rank 3 of communicator 0) goes over TCP sockets",
        ),
        (
            "-> 0[0] [send] via NET/IB/0/GDRDMA",
            "-> 0[0] [send] via NET/IB/0",
            "GPUDirect RDMA is off on node1",
        ),
        (
            "-> 3[1] via P2P/IPC",
            "-> 3[1] via SHM/direct/direct",
            "node1 (rank 2 of communicator 0) talk through shared host memory",
        ),
        (
            "comm 0x13 rank 3 nranks 4 cudaDev 1 busId 2000 commId 0xabc - Init COMPLETE",
            "Connected",
            "rank 3 on node1 never finished initialising",
        ),
        (
            f"{START}Trees",
            f"{START}NCCL version 2.22.3\n{prefix(2, 2)}NCCL version 2.19.1\n{START}Trees",
            "NCCL 2.19.1 on node1; NCCL 2.22.3 on node0",
        ),
        (
            f"{START}Trees",
            f"\nnode0:1000:2000 [0] net.cc:9 NCCL WARN No route\n{START}Trees",
            'on node0 (rank 0): "No route"',
        ),
    ],
)
def test_findings_name_hosts_and_ranks(write, old, new, finding):
    log = debug_log(details=True)
    assert warnings_of(write(log)) == ""
    assert finding in warnings_of(write(log.replace(old, new)))


def test_tuning_lines_of_every_era(write):
    model = [
        "Latency/AlgBw |    Tree/    LL |    Ring/Simple |",
        "    AllReduce |     4.4/   0.0 |    14.5/  20.0 |",
    ]
    choices = [
        "4096 Bytes -> Algo 0 proto 1 time 9.500000",
        "AllGather: 1024 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..3}",
    ]
    topology = read_topology_log(
        write(debug_log() + "".join(f"{START}{line}\n" for line in model + choices))
    )
    assert topology.tuning_model.to_numpy().tolist() == [
        [0, "all_reduce", "Ring", "Simple", 14.5, 20.0]
    ]
    assert topology.tuning_choices[["size_bytes", "algorithm", "protocol"]].to_numpy().tolist() == [
        [4096, "Tree", "LL128"],
        [4096, "Ring", "LL"],
    ]


def test_a_file_without_nccl_lines_says_what_to_set(write):
    with pytest.raises(InputError, match="NCCL_DEBUG=INFO"):
        read_topology_log(write("step 1 loss 0.3\n"))


@pytest.mark.parametrize(
    ("nodes", "reading"), [(2, "Each band is a host"), (64, "Each circle is a node")]
)
def test_identical_channels_are_drawn_once_and_large_jobs_by_node(write, nodes, reading):
    found = read_topology_log(write(debug_log(nodes, 4, channels=8, details=True)))
    trees, rings = draw_topology(found.communicators, found.channels, found.trees, found.rings)
    assert [axes.get_title("left") for axes in trees.figure.axes] == [
        "channels 0, 2, 4 and 6 (tree 0)",
        "channels 1, 3, 5 and 7 (tree 1)",
    ]
    assert reading in trees.caption
    assert len(rings.figure.axes) == 1


def with_line(log, number, change):
    lines = log.splitlines(keepends=True)
    lines[number] = change(lines[number])
    return "".join(lines)


@pytest.mark.parametrize("tail", ["1 loss 0.3", "1 [7] 3/-1/-1->2->1"])
def test_an_entry_that_other_output_continues_is_left_out(write, tail):
    log = debug_log(4, 4, channels=3).replace("->13->12\n", f"->13->1{tail}\n")
    topology = read_topology_log(write(log))
    assert list(topology.communicators.status) == ["valid"]
    assert topology.channels.status[2] == "incomplete"


@pytest.mark.parametrize("host", ["Loadingnode1", "de1"])
def test_a_damaged_host_name_is_no_further_node(write, host):
    log = debug_log(details=True).replace(
        "node1:1003:2003 [1] NCCL INFO comm", f"{host}:1003:2003 [1] NCCL INFO comm"
    )
    found = read_topology_log(write(log)).communicators
    assert found[["hosts", "status"]].to_numpy().tolist() == [[2, "valid"]]


def test_a_torn_transport_line_is_left_out_aloud(write):
    topology = read_topology_log(write(debug_log(details=True).replace("P2P/IPC", "P2 0.3", 1)))
    assert set(topology.links.transport) == {"P2P", "NET"}
    assert "1 line on the wiring cannot be read" in topology.problems[0].problem


def test_rays_note_on_repeats_is_no_part_of_a_line(write):
    log = with_line(debug_log(), 0, lambda line: f"{line[:-1]} [repeated 3x across cluster]\n")
    topology = read_topology_log(write(log))
    assert not topology.communicators.trees_truncated[0]
    assert "RAY_DEDUP_LOGS=0" in topology.problems[0].problem


@pytest.mark.parametrize("place", ["net.cc:9 (connect)", "int create(plugin_t**):26"])
def test_a_warning_of_any_era_names_its_host(write, place):
    line = f"[2026-01-31 12:00:00] node1:1002:2002 [0] {place} NCCL WARN No route\n"
    assert "on node1 (rank 2)" in warnings_of(write(debug_log() + line))


def test_a_split_that_hangs_is_found(write):
    split = (
        f"{START}ncclCommSplit comm 0x99 rank 0 nranks 2 cudaDev 0 busId 1000 parent 0x10 "
        "childCount 1 color 7 key 0- Init START\n"
    )
    assert "rank 0 on node0 never finished" in warnings_of(write(debug_log() + split))


def test_a_frameworks_own_version_line_is_no_second_library(write):
    lines = "RCCL version : 2.22.3-HEAD\nbuilt with NCCL version: 2.21.5\n"
    assert warnings_of(write(lines + debug_log())) == ""


def test_mixed_networks_are_found_without_transport_lines(write):
    lines = f"{START}Using network IB\n{prefix(2, 2)}Using network Socket\n"
    assert "chose TCP sockets on node1 (rank 2)" in warnings_of(write(lines + debug_log()))


def test_containers_that_share_host_name_and_pid_are_one_communicator(write):
    log = re.sub(r"(?m)^\S+ ", "localhost:1:1 ", debug_log(2, 1))
    path = write(log)
    assert list(read_topology_log(path, path).communicators.status) == ["valid"]


def test_halves_of_two_communicators_do_not_pass_for_one(write):
    """Each rank has a P2P link, so its peer is on its own host."""
    trees = [wiring(1, 2, 0)]
    log = "".join(
        rank_lines(rank, trees, 2, comm_id=None, host=host, details=True)
        for rank, host in enumerate("ab")
    )
    assert statuses(write(log)) == ["ambiguous"]


def test_ranks_that_a_ring_order_cut_to_three_digits_contradict_nothing(write):
    order = [0, *range(1000, 1019)]
    line = f"{START}Channel 00/01 :" + "".join(f" {rank:3}"[:4] for rank in order) + "\n"
    assert statuses(write(line + debug_log(128, 8, channels=1))) == ["valid"]


@pytest.mark.parametrize(("hosts", "reading"), [(2, "band is a host"), (18, "circle is a rank")])
def test_a_node_that_spans_hosts_is_drawn_by_host_or_by_rank(write, hosts, reading):
    counts = "".join(
        f"{prefix(r, 4)}comm 0x{r + 16:x} rank {r} nRanks {4 * hosts} nNodes 1 localRank {r}\n"
        for r in range(4 * hosts)
    )
    found = read_topology_log(
        write(counts + debug_log(per_node=4, trees=[wiring(1, 4 * hosts, 0)]))
    )
    (trees,) = draw_topology(found.communicators, found.channels, found.trees, found.rings)
    labels = [label.get_text() for label in trees.figure.axes[0].get_yticklabels()]
    assert reading in trees.caption
    assert (labels == ["node0", "node1"]) == (hosts == 2)
