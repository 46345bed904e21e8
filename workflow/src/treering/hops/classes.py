"""The class of a hop between two real ranks, by where they sit."""

import re

from treering.core.streams import clean_line

SAME_HOST, OTHER_HOST, NVLINK, PCIE = "same_host", "other_host", "nvlink", "pcie"
LABELS = {
    SAME_HOST: "two ranks on one host",
    OTHER_HOST: "ranks on different hosts",
    NVLINK: "two GPUs joined by NVLink",
    PCIE: "two GPUs joined by PCIe",
}


def gpu_links(matrix: str) -> dict[tuple[int, int], str]:
    """From the output of `nvidia-smi topo -m`, by nvidia-smi's own GPU numbers."""
    rows = [clean_line(line).split() for line in matrix.splitlines()]
    rows = [row for row in rows if "X" in row and re.fullmatch(r"GPU\d+", row[0])]
    numbers = [int(row[0][3:]) for row in rows]
    return {
        (number, other): NVLINK if re.fullmatch(r"NV\d+", cell) else PCIE
        for number, row in zip(numbers, rows, strict=True)
        for other, cell in zip(numbers, row[1:], strict=False)
        if cell != "X"
    }
