"""One message, or a stream of them, from one PE to another by queue or by raw DMA."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from treering.chipsim.chip import Chip
from treering.chipsim.layout import Address, FabricError, check_queue, describe_route, route
from treering.chipsim.network import Process
from treering.config.fabric import FabricSpec
from treering.config.hops import PATHS, Flow, Hops

DEFAULT_SIZES = [128, 256, 384, 512, 768, 1024, 2048, 4096, 8192, 10240]


class Transfer(NamedTuple):
    total_ns: float
    stall_ns: float


def hop_pairs(hops: Hops, spec: FabricSpec) -> dict[str, tuple[Address, Address]]:
    """Raises FabricError for any pair, path or flow that the topology cannot serve."""
    origin = Address(0, 0, 0)
    kinds = {
        "h1_intra_horizontal": (spec.pe_columns, Address(0, 0, 1)),
        "h2_intra_vertical": (spec.pe_rows, Address(0, 0, spec.pe_columns)),
        "h3_inter_cube_horizontal": (spec.cube_columns, Address(0, 1, 0)),
        "h4_inter_cube_vertical": (spec.cube_rows, Address(0, spec.cube_columns, 0)),
    }
    pairs = {
        name: (Address(*pair.source), Address(*pair.target)) for name, pair in hops.pairs.items()
    }
    pairs = pairs or {
        name: (origin, target) for name, (extent, target) in kinds.items() if extent > 1
    }
    if not pairs:
        raise FabricError("the fabric has a single PE, and so no hop")
    for source, target in pairs.values():
        if not route(spec, source, target):
            raise FabricError(f"a hop needs two PEs, but goes from {source} to itself")
        if "ipcq" in (hops.paths or PATHS["fabric"]):
            check_queue(spec, source, target)
    for flow in hops.background:
        route(spec, Address(*flow.source), Address(*flow.target))
    return pairs


def simulate_hops(hops: Hops, spec: FabricSpec) -> Iterator[dict[str, Any]]:
    paths = [path for path in PATHS["fabric"] if path in (hops.paths or PATHS["fabric"])]
    for hop, (source, target) in hop_pairs(hops, spec).items():
        label = f"{source} to {target}: {describe_route(spec, source, target)}"
        for size_bytes in sorted(hops.sizes or DEFAULT_SIZES):
            for path in paths:
                result = transfer(
                    spec, source, target, size_bytes, path, hops.messages, hops.background
                )
                labels = {"backend": "fabric", "device": "a model of a chip", "origin": "simulated"}
                point = {"hop": hop, "label": label, "size_bytes": size_bytes, "path": path}
                yield {**point, **result._asdict(), "messages": hops.messages, **labels}


def transfer(
    spec: FabricSpec,
    source: Address,
    target: Address,
    size_bytes: int,
    path: str,
    messages: int = 1,
    background: Sequence[Flow] = (),
) -> Transfer:
    """On a fresh chip. The result is the longest kernel; a stream loads its data once."""
    if spec.grow_slots:
        spec = spec.model_copy(update={"slot_bytes": max(spec.slot_bytes, size_bytes)})
    chip, payload = Chip(spec), random.Random(size_bytes).randbytes(size_bytes)
    chip.memory[source, "input"] = payload
    arrived: list[bytes] = []

    def sender() -> Process:
        data = yield from chip.load(source, "input")
        for _ in range(messages):
            if path == "ipcq":
                yield from chip.send(source, target, data)
            else:
                yield from chip.store(source, target, "output", data)
                arrived.append(chip.memory.pop((target, "output")))

    def receiver() -> Process:
        for _ in range(messages if path == "ipcq" else 0):
            arrived.append((yield from chip.receive(target, source, size_bytes)))

    def disturb(flow: Flow) -> Process:
        while chip.is_running:
            yield from chip.store(
                Address(*flow.source), Address(*flow.target), "other", bytes(flow.size)
            )

    for flow in background:
        chip.env.process(disturb(flow))
    ends = chip.run({"sender": sender(), "receiver": receiver()})
    if arrived != [payload] * messages:
        raise FabricError(f"the {size_bytes} bytes from {source} did not arrive as they were sent")
    return Transfer(max(ends.values()), chip.stall_ns)
