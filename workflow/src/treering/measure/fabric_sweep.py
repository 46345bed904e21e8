"""The `fabric` runner: simulated all-reduces, printed like measured ones under their own banner."""

import numpy as np

from treering.chipsim.all_reduce import all_reduce
from treering.chipsim.layout import FabricError
from treering.config.fabric import FabricSpec
from treering.core.errors import MeasurementError
from treering.core.vocabulary import DTYPE_BYTES
from treering.measure import table_text
from treering.measure.launches import SweepLaunch
from treering.measure.plan import buffer_sizes


def simulate_sweep(launch: SweepLaunch) -> str:
    spec, rng = FabricSpec(**launch.fabric or {}), np.random.default_rng(0)
    ranks = [
        table_text.RankInfo("package0", 0, rank, "a model of a chip")
        for rank in range(launch.world_size)
    ]
    lines, failed_checks = [table_text.header(launch, ranks, backend="fabric")], 0
    for size_bytes in buffer_sizes(launch) * launch.cycles:
        # Small whole numbers, whose sums are exact in every dtype.
        inputs = rng.integers(0, 4, (launch.world_size, size_bytes // DTYPE_BYTES[launch.dtype]))
        try:
            results, time_ns = all_reduce(spec, list(inputs.astype(launch.dtype)), launch.algorithm)
        except FabricError as error:
            raise MeasurementError(str(error)) from None
        wrong = int((np.array(results) != inputs.sum(axis=0)).sum())
        failed_checks += wrong > 0
        lines.append(table_text.row(launch, size_bytes, table_text.Timing(time_ns / 1e3, wrong)))
    return "\n".join([*lines, table_text.footer(failed_checks), ""])
