"""Tables with declared Arrow schemas, stored as Parquet or CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from treering.core.errors import InputError, StrPath
from treering.core.files import atomic_path, check_version

if TYPE_CHECKING:
    import pandas as pd

# Column kinds: an Arrow type, and whether pandas needs a dtype that can hold a null.
Kind = tuple[pa.DataType, bool]
TEXT: Kind = (pa.string(), True)
FLOAT: Kind = (pa.float64(), True)
INT: Kind = (pa.int64(), False)
BOOL: Kind = (pa.bool_(), False)
OPTIONAL_INT: Kind = (pa.int64(), True)
OPTIONAL_BOOL: Kind = (pa.bool_(), True)

_VERSION_KEY = b"treering.format_version"
_TABLE_KEY = b"treering.table"
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class Table:
    """The name, format version and columns of one kind of table."""

    def __init__(self, name: str, /, *, version: int = 1, **columns: Kind) -> None:
        self.name = name
        self.version = version
        self.kinds = columns
        self.columns = list(columns)
        self.schema = pa.schema(
            [pa.field(column, *kind) for column, kind in columns.items()],
            metadata={_TABLE_KEY: name, _VERSION_KEY: str(version)},
        )

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> "pd.DataFrame":
        return self.from_arrow(pa.Table.from_pylist(list(rows), schema=self.schema))

    def from_tuples(self, rows: Sequence[Sequence[Any]]) -> "pd.DataFrame":
        columns = zip(*rows, strict=True) if rows else ([] for _ in self.columns)
        return self.from_arrow(pa.table(list(columns), schema=self.schema))

    def conform(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """Keep the declared columns, in their order and with their types."""
        return self.from_arrow(self._to_arrow(frame))

    def from_arrow(self, table: pa.Table) -> "pd.DataFrame":
        import pandas as pd

        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get)
        plain = {
            name: "int64" if kind == INT else "bool"
            for name, kind in self.kinds.items()
            if kind in (INT, BOOL) and name in frame
        }
        return frame.astype(plain)

    def write(self, frame: "pd.DataFrame", path: StrPath) -> None:
        table = self._to_arrow(frame)
        with atomic_path(path) as partial:
            if Path(path).suffix == ".csv":
                _write_csv(table, partial)
            else:
                pq.write_table(table, partial, compression="zstd")

    def read(self, path: StrPath, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Read a CSV file, a Parquet file, or a folder of Parquet files."""
        return self.from_arrow(self.read_arrow(path, columns))

    def read_arrow(self, path: StrPath, columns: Sequence[str] | None = None) -> pa.Table:
        wanted = list(columns or self.columns)
        if Path(path).is_dir():
            parts = [self.read_arrow(part, wanted) for part in sorted(Path(path).glob("*.parquet"))]
            return pa.concat_tables(parts) if parts else self.schema.empty_table().select(wanted)
        try:
            if Path(path).suffix == ".csv":
                return self._read_csv(path).select(wanted)
            with pq.ParquetFile(path) as file:
                metadata = file.schema_arrow.metadata or {}
                if metadata.get(_TABLE_KEY) != self.name.encode():
                    raise InputError(path, f"is not a treering {self.name} table")
                check_version(path, int(metadata[_VERSION_KEY]), self.version)
                table = file.read(wanted)
            return table.cast(pa.schema([self.schema.field(name) for name in wanted]))
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(path, f"cannot be read as a {self.name} table: {error}") from None

    def _to_arrow(self, frame: "pd.DataFrame") -> pa.Table:
        if frame.empty:
            return self.schema.empty_table()
        arrays = [pa.array(frame[name], from_pandas=True) for name in self.columns]
        typed = [
            pa.nulls(len(array), field.type) if array.null_count == len(array) else array
            for array, field in zip(arrays, self.schema, strict=True)
        ]
        return pa.table(typed, names=self.columns).cast(self.schema)

    def _read_csv(self, path: StrPath) -> pa.Table:
        import pyarrow.compute as pc
        import pyarrow.csv

        table = pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=self.schema, strings_can_be_null=True, null_values=[""]
            ),
        )
        columns = [
            pc.replace_substring_regex(table[name], "^'", "") if kind == TEXT else table[name]
            for name, kind in self.kinds.items()
        ]
        return pa.table(columns, schema=self.schema)


def _write_csv(table: pa.Table, path: Path) -> None:
    cells = [[_csv_cell(value) for value in column.to_pylist()] for column in table.columns]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.column_names)
        writer.writerows(zip(*cells, strict=True))


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, float):
        return f"{value:.12g}"  # Hides the last bits, which differ between processors.
    return value


def rows_of(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """Rows as plain Python values, with None for every kind of null."""
    rows: list[dict[str, Any]] = pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
    return rows


def groups_of(
    frame: "pd.DataFrame", keys: Sequence[str]
) -> list[tuple[dict[str, Any], "pd.DataFrame"]]:
    """Each distinct key, in order and with None for a null, beside its rows."""
    parts = [part for _, part in frame.groupby(list(keys), dropna=False, sort=True)]
    labels = rows_of(frame.loc[[part.index[0] for part in parts], list(keys)])
    return list(zip(labels, parts, strict=True))
