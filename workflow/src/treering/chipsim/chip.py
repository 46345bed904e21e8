"""What a PE can do: load, store, and send and receive through queues with credits."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import simpy

from treering.chipsim.layout import Address, FabricError, check_queue
from treering.chipsim.network import HBM, PE, Network, Process
from treering.config.fabric import FabricSpec


@dataclass(slots=True)
class _Queue:
    credits: simpy.Container
    slots: simpy.Store


class Chip:
    """Kernels are generators, which take each operation with `yield from`."""

    def __init__(self, spec: FabricSpec) -> None:
        self.spec = spec
        self.env = simpy.Environment()
        self.network = Network(self.env, spec)
        self.memory: dict[tuple[Address, str], bytes] = {}
        self.stall_ns = 0.0  # That senders spent without a credit.
        self.is_running = True
        self._queues: dict[Hashable, _Queue] = {}
        self._blocked: dict[object, str] = {}

    def load(self, pe: Address, name: str) -> Process:
        yield self.env.timeout(self.spec.dma_issue_ns)
        yield self.network.signal(pe, pe)
        yield self.env.timeout(self.spec.hbm_access_ns)
        return (
            yield from self.network.carry(self.memory[pe, name], self.network.path(pe, HBM, pe, PE))
        )

    def store(self, source: Address, target: Address, name: str, data: bytes) -> Process:
        """Into the target's HBM. It blocks until the write is acknowledged."""
        yield self.env.timeout(self.spec.dma_issue_ns)
        arrived = yield from self.network.carry(data, self.network.path(source, PE, target, HBM))
        yield self.env.timeout(self.spec.hbm_access_ns)
        self.memory[target, name] = arrived
        yield self.network.signal(target, source)

    def send(self, source: Address, target: Address, data: bytes, channel: int = 0) -> Process:
        """Returns once the last piece has its slot and is on its way."""
        queue, spec = self._queue(source, target, channel), self.spec
        for start in range(0, len(data), spec.slot_bytes):
            before = self.env.now
            yield from self._wait(
                queue.credits.get(1), f"{source} waits for a credit from {target}"
            )
            self.stall_ns += self.env.now - before
            yield self.env.timeout(spec.bookkeeping_ns + spec.dma_issue_ns)
            self.env.process(
                self._deliver(data[start : start + spec.slot_bytes], source, target, queue)
            )

    def receive(
        self, target: Address, source: Address, size_bytes: int, channel: int = 0
    ) -> Process:
        queue, spec = self._queue(source, target, channel), self.spec
        pieces = []
        for _ in range(0, size_bytes, spec.slot_bytes):
            piece = yield from self._wait(
                queue.slots.get(), f"{target} waits for data from {source}"
            )
            yield self.env.timeout(
                spec.bookkeeping_ns + spec.slot_access_ns + len(piece) / spec.slot_read_GBs
            )
            self.network.signal(target, source).callbacks.append(lambda _: queue.credits.put(1))  # type: ignore[arg-type]
            pieces.append(piece)
        return b"".join(pieces)

    def run(self, kernels: Mapping[Hashable, Process]) -> dict[Hashable, float]:
        """When each kernel ended, in ns. A deadlock raises FabricError, with who waits for whom."""
        ends: dict[Hashable, float] = {}

        def timed(name: Hashable, kernel: Process) -> Process:
            yield from kernel
            ends[name] = self.env.now
            self.is_running = len(ends) < len(kernels)

        for name, kernel in kernels.items():
            self.env.process(timed(name, kernel))
        self.env.run()
        if len(ends) < len(kernels):
            raise FabricError(
                f"deadlock at {self.env.now:g} ns: {'; '.join(self._blocked.values())}"
            )
        return ends

    def _queue(self, source: Address, target: Address, channel: int) -> _Queue:
        if (source, target, channel) not in self._queues:
            check_queue(self.spec, source, target)
            credits = simpy.Container(self.env, self.spec.slots, self.spec.slots)
            self._queues[source, target, channel] = _Queue(credits, simpy.Store(self.env))
        return self._queues[source, target, channel]

    def _wait(self, event: simpy.Event, reason: str) -> Process:
        self._blocked[event] = reason
        value = yield event
        del self._blocked[event]
        return value

    def _deliver(self, piece: bytes, source: Address, target: Address, queue: _Queue) -> Process:
        arrived = yield from self.network.carry(piece, self.network.path(source, PE, target, PE))
        yield self.env.timeout(self.spec.slot_access_ns)
        queue.slots.put(arrived)
