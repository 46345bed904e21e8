"""Write tables straight from arrays, without pandas and without a string per row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from treering.core.tables import TEXT, Table

ROW_GROUP = 1 << 18
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
_NUMPY_TYPES = {pa.int32(): "i4", pa.int64(): "i8", pa.float64(): "f8", pa.bool_(): "?"}


class Coded(NamedTuple):
    """A text column as indices into its distinct values."""

    codes: NDArray[Any]
    values: Sequence[str | None]


class Optional(NamedTuple):
    """An integer column in which negative means null."""

    values: Ints


Column = NDArray[Any] | list[Any] | Coded | Optional | str | int | None


class ColumnWriter:
    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer

    def write(self, columns: Mapping[str, Column]) -> None:
        """A plain value stands for a column that has it in every row."""
        rows = len(next(c for c in columns.values() if isinstance(c, np.ndarray | list)))
        schema = self._writer.schema
        arrays = [_array(columns[field.name], field.type, rows) for field in schema]
        table = pa.Table.from_arrays(arrays, schema=schema)
        self._writer.write_table(table, row_group_size=ROW_GROUP)


@contextmanager
def open_columns(table: Table, path: Path) -> Iterator[ColumnWriter]:
    text = [name for name, kind in table.column_types.items() if kind == TEXT]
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
        if isinstance(column, list):
            column = Coded(np.arange(rows), column)
        elif not isinstance(column, Coded):
            column = Coded(np.zeros(rows, np.int32), [None if column is None else str(column)])
        # Parquet takes nulls among the indices, and repeats in the dictionary would waste space.
        distinct: dict[str, int] = {}
        recoded = np.array(
            [-1 if v is None else distinct.setdefault(v, len(distinct)) for v in column.values],
            np.int32,
        )[column.codes]
        indices = _numbers(recoded, pa.int32(), recoded >= 0)
        return pa.DictionaryArray.from_arrays(indices, _strings(distinct))
    if isinstance(column, Optional):
        return _numbers(column.values, kind, column.values >= 0)
    if isinstance(column, np.ndarray):
        return _numbers(column, kind)
    if isinstance(column, list):
        present = np.array([value is not None for value in column], bool)
        return _numbers([value or 0 for value in column], kind, present)
    return pa.nulls(rows, kind) if column is None else _numbers(np.full(rows, column), kind)


def _numbers(values: ArrayLike, kind: pa.DataType, present: Flags | None = None) -> pa.Array:
    """From buffers, since `pa.array` imports pandas, which takes longer than most traces do."""
    array = np.ascontiguousarray(values, _NUMPY_TYPES[kind])
    data = _bits(array) if kind == pa.bool_() else pa.py_buffer(array)
    validity = None if present is None or present.all() else _bits(present)
    return pa.Array.from_buffers(kind, len(array), [validity, data])


def _bits(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _strings(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.array([0, *accumulate(map(len, encoded))], np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)
