"""A stored estimator, ready to price the nodes of a graph."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treering.core.errors import InputError, StrPath
from treering.core.files import read_json, short_digest
from treering.core.groups import format_group, parse_group
from treering.core.phrases import listed
from treering.estimators.collective_model import CollectiveModel
from treering.estimators.curve import Curve
from treering.estimators.estimate import Estimate
from treering.estimators.op_model import Fit, OpModel
from treering.estimators.prior import PRIOR_FILE
from treering.estimators.schemas import ESTIMATOR_FILE, ESTIMATOR_VERSION, OP_POINTS
from treering.ops.calls import CollectiveCall, OpCall

if TYPE_CHECKING:
    from torch import fx


class Estimator:
    """A `custom_runtime_estimation` for torch.compile: (fx.Node, override_size) -> ms or None."""

    def __init__(
        self,
        description: dict[str, Any],
        ops: list[dict[str, Any]],
        ranks_per_node: int | None = None,
    ) -> None:
        self._description = description
        self._op_rows = ops
        self.ranks_per_node: int | None = ranks_per_node or description["ranks_per_node"]
        self.devices: list[str] = description["devices"]
        self.backends: list[str] = description["backends"]
        self.time_kind: str | None = description["time_kind"]
        self.sources: list[dict[str, str]] = description["sources"]
        self.collectives = CollectiveModel(Curve(**curve) for curve in description["curves"])
        self.ops = OpModel(ops, (Fit(**fit) for fit in description["op_fits"]))
        self._places: dict[str | None, tuple[int | None, str | None]] = {None: (None, None)}

    @classmethod
    def load(cls, directory: StrPath, *, ranks_per_node: int | None = None) -> "Estimator":
        """Open results/estimators/NAME. `ranks_per_node` tells which groups span nodes."""
        path = Path(directory, ESTIMATOR_FILE)
        if not path.is_file():
            raise InputError(directory, f"is not an estimator: it has no {ESTIMATOR_FILE}")
        description = read_json(path, version=ESTIMATOR_VERSION)
        ops = OP_POINTS.read_arrow(Path(directory, "ops.parquet")).to_pylist()
        try:
            return cls(description, ops, ranks_per_node)
        except (KeyError, TypeError) as error:
            raise InputError(path, f"is damaged: {error!r}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Inductor keys its cache on this, so only a changed table recompiles."""
        return type(self), (self._description, self._op_rows, self.ranks_per_node)

    def __repr__(self) -> str:
        return f"Estimator({self.digest})"

    @property
    def origin(self) -> str:
        """Where its numbers came from."""
        origins = listed(sorted({source["origin"] for source in self.sources}))
        return f"{origins}, {listed(self.backends) or 'ops'} on {listed(self.devices, 3)}"

    @property
    def digest(self) -> str:
        """Equal where every answer is equal."""
        code = hashlib.sha256(PRIOR_FILE.read_bytes()).hexdigest()
        return short_digest([self._description, self._op_rows, self.ranks_per_node, code])

    def __call__(self, node: "fx.Node", override_size: int | None = None) -> float | None:
        estimate = self.estimate(node, override_size)
        # Rounded, since the last bit of exp() can differ between two ranks' processors.
        return None if estimate is None else float(f"{estimate.time_us / 1e3:.6g}")

    def estimate(self, node: "fx.Node", override_size: int | None = None) -> Estimate | None:
        """The same answer in microseconds, with its interval and source."""
        from treering.pytorch.describe import describe_node

        call = describe_node(node)
        return None if call is None else self.price(call, override_size)

    def price(
        self, call: OpCall | CollectiveCall, override_size: int | None = None
    ) -> Estimate | None:
        if isinstance(call, OpCall):
            return self.ops.predict(call)
        nodes, group = self.place(call.group)
        size_bytes = call.size_bytes if override_size is None else override_size
        return self.collectives.predict_group(
            call.collective, call.world_size, size_bytes, nodes, group
        )

    def place(self, group: str | None) -> tuple[int | None, str | None]:
        """The number of nodes that a group spans, and the group to look up.

        Every rank asks about its own group of an axis, and all must hear the same answer. So the
        group that starts at rank 0 stands for the others.
        """
        if group is not None and group not in self._places:
            members, per_node = parse_group(group), self.ranks_per_node
            ranks = [rank - members[0] for rank in members]
            nodes = len({rank // per_node for rank in ranks}) if per_node else None
            self._places[group] = (nodes, format_group(ranks))
        return self._places[group]
