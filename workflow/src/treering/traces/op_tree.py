"""Decide which op each piece of time counts for, so that no work counts at two levels.

Ops nest: `linear` calls `matmul`, which calls `mm`. An op's owner is the op whose row in a table
gets its time. Most ops own themselves.
"""

import re

import numpy as np
import pandas as pd

from treering.ops.calls import OpCall
from treering.ops.registry import family_of, work_of
from treering.ops.work import Family, Work
from treering.traces.columns import Flags, Ints
from treering.traces.kernel_families import PRODUCT_FAMILIES, kernel_family
from treering.traces.link import NO_ROW, sum_upwards
from treering.traces.op_calls import call_from_trace, with_outputs
from treering.traces.recording import Recording, flag_texts, rows_of_events
from treering.traces.schemas import Phase

# The profiler's names for Python's part in dispatching an op: a DTensor's, and a dispatch mode's.
_SUBCLASS = "PythonSubclass"
_MODE = "PythonDispatchMode"
_AUTOGRAD_NODE = re.compile(r"^autograd::engine::evaluate_function|Backward\d*$")
_OPTIMIZER_STEP = "Optimizer.step#"
_CALL_COLUMNS = ["name", "shapes", "dtypes", "strides", "scalars"]


def op_family(name: str) -> Family:
    """The family of an op in a trace. Inductor's ops are named after their kernels."""
    return kernel_family(name) if name.startswith("triton_") else family_of(name)


class OpTree:
    """The ops of one trace. Each array has an entry for each row of its ops table."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.ops = recording.ops
        self.parent = rows_of_events(self.ops, self.ops.parent_event)
        self.call_number = self.ops.groupby(_CALL_COLUMNS, dropna=False, observed=True).ngroup()
        self._calls: dict[int, tuple[OpCall | None, Work]] = {}
        self.is_dispatch = flag_texts(self.ops.name, (_SUBCLASS, _MODE).__contains__)
        self._is_product = flag_texts(
            self.ops.name, lambda name: family_of(name) in PRODUCT_FAMILIES
        )
        self.owner = self._find_owners()

    def describe(self, row: int) -> tuple[OpCall | None, Work]:
        """An op's call, if the trace spells out its inputs, and its work."""
        number = self.call_number.iat[row]
        if number not in self._calls:
            values = {column: self.ops[column].iat[row] for column in _CALL_COLUMNS}
            texts = {key: text if isinstance(text, str) else None for key, text in values.items()}
            call = call_from_trace(texts)
            if call is None:
                work = Work(op_family(values["name"]), flops=None, size_bytes=None)
            else:
                work = work_of(with_outputs(call, texts))
            self._calls[number] = (call, work)
        return self._calls[number]

    def phases(self) -> "pd.Categorical[str]":
        is_backward = self._nearest(flag_texts(self.ops.name, _AUTOGRAD_NODE.search)) != NO_ROW
        codes = np.where(self._starts_in_optimizer(), 2, is_backward.astype(int))
        return pd.Categorical.from_codes(codes, pd.Index([phase.value for phase in Phase]))

    def _starts_in_optimizer(self) -> Flags:
        events = self._recording.events
        is_step = flag_texts(events.name, lambda name: name.startswith(_OPTIMIZER_STEP))
        is_on_host = flag_texts(events.category, lambda name: not name.startswith("gpu_"))
        steps = events[is_step & is_on_host]
        starts_us = self.ops.start_us.to_numpy()
        begun = np.searchsorted(np.sort(steps.start_us), starts_us, "right")
        ended = np.searchsorted(np.sort(steps.start_us + steps.duration_us), starts_us, "right")
        return np.asarray(begun > ended)

    def _find_owners(self) -> Ints:
        owner = np.arange(len(self.ops))
        # A DTensor's op shows global shapes, and encloses the op that ran on its shard.
        is_aten = flag_texts(self.ops.name, lambda name: name.startswith("aten::"))
        self._own_callers(owner, self.is_dispatch, callers=is_aten)
        if not self._recording.has_kernels:
            fake_mode = self._nearest(self._flag_fake_modes())
            owner = np.where(fake_mode != NO_ROW, fake_mode, owner)
        owns_itself = owner == np.arange(len(owner))

        # The innermost op with FLOPs gets the time of its helpers, such as the copy of a bias.
        has_flops = self._flag_ops_with_flops() & owns_itself
        encloses_flops = sum_upwards(has_flops.astype(float), self.parent) > has_flops
        is_innermost = has_flops & ~encloses_flops
        innermost = self._nearest(is_innermost)
        owner = np.where(innermost != NO_ROW, innermost, owner)

        # It also gets the little time of the ops that only lead to it.
        self._own_callers(owner, is_innermost, callers=self._is_product & owns_itself)
        return np.asarray(owner[owner])

    def _own_callers(self, owner: Ints, is_owner: Flags, *, callers: Flags) -> None:
        """Let some ops own the unbroken chain of `callers` around them."""
        rows = np.flatnonzero(is_owner)
        owners = rows
        while len(rows):
            rows = self.parent[rows]
            is_caller = (rows != NO_ROW) & callers[rows]
            rows = rows[is_caller]
            owners = owners[is_caller]
            owner[rows] = owners

    def _flag_fake_modes(self) -> Flags:
        """Flag the modes in which a DTensor runs an op on fake tensors, to learn its shape."""
        in_subclass = self._nearest(flag_texts(self.ops.name, _SUBCLASS.__eq__)) != NO_ROW
        return flag_texts(self.ops.name, _MODE.__eq__) & in_subclass

    def _flag_ops_with_flops(self) -> Flags:
        """Flag the products whose FLOPs are known, and those that lie in no such op."""
        products = np.flatnonzero(self._is_product)
        numbers = self.call_number.to_numpy()[products]
        _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
        is_known = np.array([self.describe(row)[1].flops is not None for row in products[first]])
        has_known_flops = np.zeros(len(self.ops), bool)
        has_known_flops[products] = is_known[inverse]
        is_covered = self._nearest(has_known_flops) != NO_ROW
        return has_known_flops | (self._is_product & ~is_covered)

    def _nearest(self, is_wanted: Flags) -> Ints:
        """For each op, find the innermost wanted op among itself and those around it."""
        nearest = np.where(is_wanted, np.arange(len(is_wanted)), self.parent)
        searching = np.flatnonzero((nearest != NO_ROW) & ~is_wanted[nearest])
        while len(searching):
            nearest[searching] = nearest[nearest[searching]]
            found = nearest[searching]
            searching = searching[(found != NO_ROW) & ~is_wanted[found]]
        return nearest
