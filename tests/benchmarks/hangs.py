"""Judging the made-up flight-recorder dumps of 1,024 ranks with 2,000 entries each.

    python tests/benchmarks/hangs.py [RANKS]

Each entry has a stack of 20 frames. It writes about 0.5 GB of temporary files.
"""

import sys
import tempfile
from pathlib import Path

from measuring import cost, show

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.hangs import Recorder

ENTRIES = 2000
TP_SIZE = 8
STUCK_RANK = 13
FRAMES = [{"name": f"layer{n}", "filename": "/job/model.py", "line": 10 * n} for n in range(20)]


def write_dumps(folder, world_size):
    """One rank never reaches its tensor-parallel group, so the rest wait for that whole group."""
    stuck_group = STUCK_RANK // TP_SIZE
    for rank in range(world_size):
        first = rank - rank % TP_SIZE
        tp_name = str(1 + rank // TP_SIZE)
        groups = {"0": range(world_size), tp_name: range(first, first + TP_SIZE)}
        recorder = Recorder(rank, groups, FRAMES)
        for number in range(ENTRIES - 2):
            recorder.call(tp_name if number % 2 else "0", elements=1024 + number % 40)
        if rank // TP_SIZE != stuck_group:
            recorder.call(tp_name)
            recorder.call("0", finished=False)
        elif rank != STUCK_RANK:
            recorder.call(tp_name, finished=False)
        recorder.write(folder)


def main(world_size=1024):
    with tempfile.TemporaryDirectory() as folder:
        write_dumps(Path(folder), world_size)
        statement = (
            f"[finding] = check({folder!r})['findings']\n"
            f"assert finding['ranks'] == [{STUCK_RANK}], finding"
        )
        show(f"check {world_size:,} dumps", cost("from treering import check", statement))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
