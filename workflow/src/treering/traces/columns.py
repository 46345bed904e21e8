"""Write tables straight from arrays, without pandas and without a string per row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from treering.core.tables import TEXT, Table

ROW_GROUP = 1 << 18
Ints = NDArray[np.int64]


class Coded(NamedTuple):
    """A text column as indices into its distinct values."""

    codes: NDArray[Any]
    values: Sequence[str | None]


class Optional(NamedTuple):
    """An integer column in which negative means null."""

    values: Ints


Column = NDArray[Any] | Coded | Optional | str | int | None


class ColumnWriter:
    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer

    def write(self, columns: Mapping[str, Column]) -> None:
        """A plain value stands for a column that has it in every row."""
        rows = len(next(c for c in columns.values() if isinstance(c, np.ndarray)))
        schema = self._writer.schema
        arrays = [_array(columns[field.name], field.type, rows) for field in schema]
        self._writer.write_table(pa.table(arrays, schema=schema), row_group_size=ROW_GROUP)


@contextmanager
def open_columns(table: Table, path: Path) -> Iterator[ColumnWriter]:
    text = [name for name, kind in table.kinds.items() if kind == TEXT]
    coded = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(f.with_type(coded) if f.name in text else f for f in table.schema)
    # Without the Arrow schema in the file, readers see plain strings and not categories.
    with pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=text,
        write_statistics=[name for name in table.columns if name not in text],
        store_schema=False,
    ) as writer:
        writer.add_key_value_metadata(table.schema.metadata)
        yield ColumnWriter(writer)


def _array(column: Column, kind: pa.DataType, rows: int) -> pa.Array:
    if pa.types.is_dictionary(kind):
        if not isinstance(column, Coded):
            column = Coded(np.zeros(rows, np.int32), [None if column is None else str(column)])
        # Parquet takes nulls among the indices, and repeats in the dictionary would waste space.
        distinct: dict[str, int] = {}
        recoded = np.array(
            [-1 if v is None else distinct.setdefault(v, len(distinct)) for v in column.values],
            np.int32,
        )[column.codes]
        indices = pa.array(recoded, mask=recoded < 0 if None in column.values else None)
        return pa.DictionaryArray.from_arrays(indices, pa.array(list(distinct), pa.string()))
    if isinstance(column, Optional):
        return pa.array(column.values, kind, mask=column.values < 0)
    if isinstance(column, np.ndarray):
        return pa.array(column, kind)
    return pa.repeat(pa.scalar(column, kind), rows)
