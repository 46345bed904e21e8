"""The two ranks of a send or a receive. The rank at the other end is called the peer."""

from collections.abc import Sequence

from treering.core.groups import format_group

# The argument that names the peer: `dst` in a send, and `src` in a receive.
PEER_ARGUMENTS = ("dst", "src")


def format_pair(rank: int | None, peer: int | None, members: Sequence[int] | None) -> str | None:
    """Write this rank and its peer as a group of global ranks. None if either is unknown.

    `peer` is the op's argument, and `members` are the global ranks of the op's process group.
    """
    if rank is None or peer is None or not members:
        return None
    if 0 <= peer < len(members):
        # The eager and the functional ops both count the peer within the group.
        global_peer = members[peer]
    elif peer in members:
        # When PyTorch 2.13 compiles `dist.isend`, it passes a global rank by mistake.
        global_peer = peer
    else:
        return None
    return format_group([rank, global_peer])
