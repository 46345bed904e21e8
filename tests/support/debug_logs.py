"""Made-up NCCL_DEBUG=INFO output."""

from treering.topology.double_tree import build_trees


def wiring(nodes, per_node, half):
    """Rank to (parent, children): a chain in each node, and half a double tree between them."""
    tree = {}
    for node, links in enumerate(build_trees(nodes)[half]):
        for local in range(per_node):
            rank = node * per_node + local
            children = [rank + 1] * (local + 1 < per_node) + [
                c * per_node for c in links.children if not local
            ]
            parent = rank - 1 if local else links.up * per_node if links.up >= 0 else -1
            tree[rank] = (parent, [*children, -1, -1, -1][:3])
    return tree


def entry(channel, rank, parent, children, grammar="2.8"):
    down = "/".join(map(str, children))
    upward, downward = f"{down}->{rank}->{parent}", f"{parent}->{rank}->{down}"
    return (
        f"[{channel}] " + {"2.4": downward, "2.5": f"{upward}|{downward}", "2.8": upward}[grammar]
    )


def prefix(rank, per_node, host="node{}"):
    return (
        f"{host.format(rank // per_node)}:{1000 + rank}:{2000 + rank} [{rank % per_node}] "
        "NCCL INFO "
    )


def rank_lines(
    rank, trees, per_node, *, grammar="2.8", comm_id="0xabc", host="node{}", details=False
):
    size, start = len(trees[0]), prefix(rank, per_node, host)
    lines = [
        "Trees " + " ".join(entry(c, rank, *tree[rank], grammar) for c, tree in enumerate(trees))
    ]
    after = (rank + 1) % size
    via = "via P2P/IPC" if after // per_node == rank // per_node else "[send] via NET/IB/0/GDRDMA"
    for channel in range(len(trees)) if details else []:
        lines.append(f"Ring {channel:02} : {(rank - 1) % size} -> {rank} -> {after}")
        lines.append(
            f"Channel {channel:02}/0 : "
            f"{rank}[{rank % per_node}] -> {after}[{after % per_node}] {via}"
        )
    identity = f" commId {comm_id}" if comm_id else ""
    lines.append(
        f"comm 0x{rank + 16:x} rank {rank} nranks {size} cudaDev {rank % per_node} busId "
        f"{rank % per_node + 1}000{identity} - Init COMPLETE"
    )
    return "".join(f"{start}{line}\n" for line in lines)


def debug_log(nodes=2, per_node=2, channels=2, trees=None, **options):
    trees = trees or [wiring(nodes, per_node, channel % 2) for channel in range(channels)]
    return "".join(rank_lines(rank, trees, per_node, **options) for rank in trees[0])
