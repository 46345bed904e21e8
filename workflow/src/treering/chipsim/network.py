"""Links that serve packets in order of arrival, and transfers that are pipelined along them."""

from collections.abc import Generator, Hashable
from dataclasses import dataclass
from typing import Any

import simpy

from treering.chipsim.layout import Address, route
from treering.config.fabric import FabricSpec

Process = Generator[simpy.Event, Any, Any]
PE, HBM = "pe", "hbm"  # The two things that hang on a router.


@dataclass(slots=True)
class Link:
    """One direction. Times are in ns, so bandwidths in GB/s are bytes per ns."""

    bytes_per_ns: float
    delay_ns: float
    free_at: float = 0.0


class Network:
    def __init__(self, env: simpy.Environment, spec: FabricSpec) -> None:
        self.env = env
        self.spec = spec
        self._links: dict[Hashable, Link] = {}

    def path(self, source: Address, origin: str, target: Address, sink: str) -> list[Link]:
        spec = self.spec
        stages: list[tuple[Hashable, float, float]] = [
            ((source, origin, "in"), spec.link_GBs, spec.port_ns)
        ]
        for start, end, crosses in route(spec, source, target):
            kind = (
                (spec.die_link_GBs, spec.die_crossing_ns)
                if crosses
                else (spec.link_GBs, spec.hop_ns)
            )
            stages.append(((source.package, start, end), *kind))
        stages.append(((target, sink, "out"), spec.link_GBs, spec.port_ns))
        if origin == HBM:
            stages.insert(0, ((source, HBM), spec.hbm_GBs, 0.0))
        if sink == HBM:
            stages.append(((target, HBM), spec.hbm_GBs, 0.0))
        return [self._links.setdefault(key, Link(rate, delay)) for key, rate, delay in stages]

    def signal(self, source: Address, target: Address) -> simpy.Event:
        """Requests, acknowledgements and credits carry no bytes, and only take the wire's time."""
        return self.env.timeout(sum(link.delay_ns for link in self.path(source, PE, target, PE)))

    def carry(self, data: bytes, path: list[Link]) -> Process:
        """Returns the bytes as they arrived."""
        size = self.spec.packet_bytes
        arrived: list[bytes] = []
        packets = (data[start : start + size] for start in range(0, len(data), size))
        yield self.env.all_of([self.env.process(self._forward(p, path, arrived)) for p in packets])
        return b"".join(arrived)

    def _forward(self, packet: bytes, path: list[Link], arrived: list[bytes]) -> Process:
        """The head moves on once it has a link. The tail follows at the slowest link's pace."""
        env = self.env
        tail = env.now
        for link in path:
            start = max(env.now, link.free_at)
            link.free_at = start + len(packet) / link.bytes_per_ns
            tail = max(tail, link.free_at) + link.delay_ns
            yield env.timeout(start + link.delay_ns - env.now)
        yield env.timeout(max(0.0, tail - env.now))
        arrived.append(packet)
