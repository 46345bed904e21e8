"""What a PE can do: load from and store to memory, and send and receive through queues.

A queue is a few *slots* in the receiver's on-chip memory. The sender starts with one *credit* for
each slot, and spends one on each piece that it sends. The receiver returns the credit when it has
read the slot. A sender without a credit *stalls*.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import simpy

from treering.chipsim.layout import Address, FabricError, check_queue
from treering.chipsim.network import Network, Port, Process
from treering.config.fabric import FabricSpec


@dataclass(frozen=True, kw_only=True, slots=True)
class _Queue:
    source: Address
    target: Address
    credits: simpy.Container
    filled_slots: simpy.Store

    def return_credit(self, _arrival: simpy.Event) -> None:
        self.credits.put(1)


class Chip:
    """Runs *kernels*: generators that call the operations below with `yield from`."""

    def __init__(self, spec: FabricSpec) -> None:
        self.spec = spec
        self.env = simpy.Environment()
        self.network = Network(self.env, spec)
        self.memory: dict[tuple[Address, str], bytes] = {}  # The named buffers in each PE's HBM.
        self.stall_ns = 0.0  # Summed over all senders.
        self.is_running = True  # Until the last kernel ends.
        self._queues: dict[Hashable, _Queue] = {}
        self._reasons_for_waiting: dict[simpy.Event, str] = {}

    def load(self, pe: Address, name: str) -> Process:
        """Read a buffer from the PE's own HBM, and return its bytes."""
        yield self.env.timeout(self.spec.dma_issue_ns)
        yield self.network.signal(pe, pe)
        yield self.env.timeout(self.spec.hbm_access_ns)
        path = self.network.path(pe, Port.HBM, pe, Port.PE)
        data = yield from self.network.carry(self.memory[pe, name], path)
        return data

    def store(self, source: Address, target: Address, name: str, data: bytes) -> Process:
        """Write a buffer into the target's HBM, and wait for the acknowledgement."""
        yield self.env.timeout(self.spec.dma_issue_ns)
        path = self.network.path(source, Port.PE, target, Port.HBM)
        arrived = yield from self.network.carry(data, path)
        yield self.env.timeout(self.spec.hbm_access_ns)
        self.memory[target, name] = arrived
        yield self.network.signal(target, source)

    def send(self, source: Address, target: Address, data: bytes, channel: int = 0) -> Process:
        """Send data in pieces of one slot. It ends when the last piece is on its way.

        Each channel between two PEs is a queue of its own.
        """
        spec = self.spec
        queue = self._queue(source, target, channel)
        for start in range(0, len(data), spec.slot_bytes):
            asked_at_ns = self.env.now
            reason = f"{source} waits for a credit from {target}"
            yield from self._wait(queue.credits.get(1), reason)
            self.stall_ns += self.env.now - asked_at_ns
            yield self.env.timeout(spec.bookkeeping_ns + spec.dma_issue_ns)
            piece = data[start : start + spec.slot_bytes]
            self.env.process(self._deliver(piece, queue))

    def receive(
        self, target: Address, source: Address, size_bytes: int, channel: int = 0
    ) -> Process:
        """Wait for the pieces of one message, and return its bytes."""
        spec = self.spec
        queue = self._queue(source, target, channel)
        pieces = []
        for _ in range(0, size_bytes, spec.slot_bytes):
            reason = f"{target} waits for data from {source}"
            piece = yield from self._wait(queue.filled_slots.get(), reason)
            read_ns = len(piece) / spec.slot_read_GBs
            yield self.env.timeout(spec.bookkeeping_ns + spec.slot_access_ns + read_ns)
            # The receiver does not wait for its credit to arrive.
            credit_arrival = self.network.signal(target, source)
            credit_arrival.callbacks.append(queue.return_credit)
            pieces.append(piece)
        return b"".join(pieces)

    def run(self, kernels: Mapping[Hashable, Process]) -> dict[Hashable, float]:
        """Run named kernels together, and return the time in ns at which each ended.

        A deadlock raises FabricError, which says who waits for whom.
        """
        end_times_ns: dict[Hashable, float] = {}

        def run_and_record(name: Hashable, kernel: Process) -> Process:
            yield from kernel
            end_times_ns[name] = self.env.now
            self.is_running = len(end_times_ns) < len(kernels)

        for name, kernel in kernels.items():
            self.env.process(run_and_record(name, kernel))
        self.env.run()
        if len(end_times_ns) < len(kernels):
            reasons = "; ".join(self._reasons_for_waiting.values())
            raise FabricError(f"deadlock at {self.env.now:g} ns: {reasons}")
        return end_times_ns

    def _queue(self, source: Address, target: Address, channel: int) -> _Queue:
        key = (source, target, channel)
        if key not in self._queues:
            check_queue(self.spec, source, target)
            self._queues[key] = _Queue(
                source=source,
                target=target,
                credits=simpy.Container(self.env, capacity=self.spec.slots, init=self.spec.slots),
                filled_slots=simpy.Store(self.env),
            )
        return self._queues[key]

    def _wait(self, event: simpy.Event, reason: str) -> Process:
        """Wait for an event that may never come, and keep the reason for a deadlock's report."""
        self._reasons_for_waiting[event] = reason
        value = yield event
        del self._reasons_for_waiting[event]
        return value

    def _deliver(self, piece: bytes, queue: _Queue) -> Process:
        path = self.network.path(queue.source, Port.PE, queue.target, Port.PE)
        arrived = yield from self.network.carry(piece, path)
        yield self.env.timeout(self.spec.slot_access_ns)
        queue.filled_slots.put(arrived)
