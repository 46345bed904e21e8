"""The stored tables of one trace, opened for analysis."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from treering.core.errors import StrPath
from treering.core.tables import rows_of
from treering.traces.columns import Flags, Floats, Ints
from treering.traces.dataset import part_name
from treering.traces.link import NO_ROW
from treering.traces.schemas import EVENTS, KERNELS, OPS, TimeKind
from treering.traces.timeline import whole_steps

_OP_COLUMNS = "event parent_event name step own_time_us start_us shapes strides dtypes scalars"
_KERNEL_COLUMNS = (
    "event category name device stream start_us duration_us step is_communication launch_event "
    "op_event"
)


@dataclass(frozen=True, kw_only=True)
class Recording:
    """Each table is read when it is first used. Its text columns are categorical."""

    info: dict[str, Any]
    """Its row of traces.csv."""
    steps: pd.DataFrame
    """Its rows of steps.csv that count as whole steps."""
    folder: Path
    """Holds the job's datasets."""

    @property
    def has_kernels(self) -> bool:
        return bool(self.info["time_kind"] == TimeKind.DEVICE)

    @cached_property
    def events(self) -> pd.DataFrame:
        return EVENTS.read_categorical(self._file("events"), EVENTS.columns[1:])

    @cached_property
    def ops(self) -> pd.DataFrame:
        return OPS.read_categorical(self._file("ops"), _OP_COLUMNS.split())

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return KERNELS.read_categorical(self._file("kernels"), _KERNEL_COLUMNS.split())

    def in_steps(self, table: pd.DataFrame) -> Flags:
        """Flag the ops or kernels that belong to one of `steps`."""
        if self.steps.step.isna().all():
            return np.full(len(table), len(self.steps) > 0)
        return np.isin(table.step.to_numpy(float), self.steps.step.dropna().to_numpy(float))

    def _file(self, dataset: str) -> Path:
        return self.folder / dataset / f"{part_name(self.info['trace'])}.parquet"


def open_recordings(
    folder: StrPath, traces: pd.DataFrame, steps: pd.DataFrame
) -> Iterator[Recording]:
    """Open the traces of a job one at a time, since each can be very large."""
    counted = counted_steps(steps)
    for info in rows_of(traces):
        yield Recording(
            info=info, steps=counted[counted.trace == info["trace"]], folder=Path(folder)
        )


def counted_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps over which a time per step is averaged, for each kind of time."""
    if steps.empty:
        return steps
    return pd.concat(whole_steps(same_kind) for _, same_kind in steps.groupby("time_kind"))


def rows_of_events(table: pd.DataFrame, events: "pd.Series[Any]") -> Ints:
    """Find the rows of a table, which is in order of `event`. A null gives NO_ROW."""
    numbers: Floats = events.to_numpy(float)
    rows = np.searchsorted(table.event.to_numpy(), np.nan_to_num(numbers))
    return np.where(np.isnan(numbers), NO_ROW, rows)


def flag_texts(texts: "pd.Series[Any]", test: Callable[[str], object]) -> Flags:
    """Apply a test to a categorical column, once for each distinct text. A null fails."""
    by_code = np.array([*(bool(test(text)) for text in texts.cat.categories), False])
    return np.asarray(by_code[texts.cat.codes.to_numpy()])
