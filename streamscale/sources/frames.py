"""In-memory data as Arrow. Neither pandas nor Polars is imported unless the user passes one."""

import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import is_flat
from streamscale.core.errors import InputError, SchemaError, UsageError
from streamscale.core.nested import without_views
from streamscale.core.tuning import DEFAULT_TUNING, current_tuning
from streamscale.sources.mark import KEY, Mark, unmarked
from streamscale.sources.objects import named_bins, noting_zones, with_named_bins
from streamscale.sources.schemas import check_names, conform
from streamscale.sources.snapshot import Fold, Folded, Piece, Snapshot
from streamscale.storage.documents import MALFORMED

FRAME = "The data"
# Stands in for a column that Arrow cannot hold, so that a job which does not read it goes ahead.
_FOREIGN = pa.struct({"values without an Arrow type": pa.null()})
_UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)
_POLARS_NUMBERS = {
    *(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)),
    *("Float32", "Float64"),
}


def library_of(data: object) -> str:
    """The package that defines the data's class or a base of it, such as 'pandas'."""
    packages = (cls.__module__.partition(".")[0] for cls in type(data).__mro__)
    return next((p for p in packages if p in ("pandas", "polars", "dask", "pyarrow", "numpy")), "")


def is_frame(data: object) -> bool:
    """Whether data is in memory, and so can be read twice."""
    if library_of(data) in ("pandas", "polars"):
        return hasattr(data, "shape")
    return isinstance(data, pa.Table | pa.RecordBatch | np.ndarray | Mapping)


def array_names(width: int) -> list[str]:
    return [f"x{index}" for index in range(width)]


def unmasked(values: Any) -> Any:
    """With NaN for what a NumPy masked array hides."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(np.ma.getmaskarray(values), np.nan, values.data).astype(np.float64, copy=False)


def as_matrix(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise InputError(
            f"An array must hold numbers in 1 or 2 dimensions, not {array.dtype} in {array.ndim}."
        )
    array = unmasked(array)
    if array.dtype not in arrays.ARROW_TYPES:
        array = array.astype(np.float64)
    return array[:, None] if array.ndim == 1 else array


def to_table(data: Any, names: Sequence[str] | None = None) -> pa.Table:
    """`names` names the columns of an array."""
    library = library_of(data)
    if library in ("pandas", "polars") and len(data.shape) == 1:
        data = data.to_frame()
    try:
        if isinstance(data, np.ndarray) and data.dtype.names:
            table = pa.table({name: data[name] for name in data.dtype.names})
        elif isinstance(data, np.ndarray):
            matrix = as_matrix(data)
            columns = [arrays.from_numpy(column) for column in _transposed(matrix)]
            table = pa.Table.from_arrays(columns, names or array_names(len(columns)))
        elif library == "pandas":
            check_names([str(name) for name in data.columns], FRAME)
            frame = with_named_bins(data.rename(columns=str))
            table = noting_zones(_from_pandas(frame), frame)
        elif library == "polars":
            table = _from_polars(data)
        elif isinstance(data, Mapping):
            given = {str(name): values for name, values in data.items()}
            table = noting_zones(pa.table({n: converted(v) for n, v in given.items()}), given)
        else:
            table = pa.table(data)
    except _UNCONVERTIBLE as error:
        raise InputError(f"{FRAME} cannot be read as a table: {error}") from error
    check_names(table.column_names, FRAME)
    return table


def converted(values: Any, from_pandas: bool = False) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(named_bins(values), from_pandas=from_pandas or None)
    except _UNCONVERTIBLE:
        return pa.nulls(len(values), _FOREIGN)


def _from_pandas(frame: Any) -> pa.Table:
    try:
        return pa.Table.from_pandas(frame)
    except _UNCONVERTIBLE:
        foreign = [n for n, values in frame.items() if converted(values, True).type == _FOREIGN]
    order, frame = list(frame.columns), frame.drop(columns=foreign)
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    if any(converted(level, True).type == _FOREIGN for level in levels):
        frame, foreign = frame.reset_index(drop=True), [*foreign, "__index_level_0__"]
    return _with_foreign(pa.Table.from_pandas(frame), foreign, order, len(frame))


def _is_foreign_in_polars(kind: Any) -> bool:
    """Polars exports objects as their addresses, and 128-bit integers in a private format."""
    if hasattr(kind, "fields"):
        return any(_is_foreign_in_polars(field.dtype) for field in kind.fields)
    if hasattr(kind, "inner"):
        return _is_foreign_in_polars(kind.inner)
    return type(kind).__name__ in ("Object", "Int128", "UInt128")


def _from_polars(frame: Any) -> pa.Table:
    foreign = [name for name, kind in frame.schema.items() if _is_foreign_in_polars(kind)]
    if not foreign:
        return frame.to_arrow()
    return _with_foreign(frame.drop(foreign).to_arrow(), foreign, frame.columns, len(frame))


def polars_columns(series: Sequence[Any]) -> dict[str, Any]:
    """Each series as NumPy numbers, where that needs no copy and loses no null, or as Arrow."""
    import polars

    columns = {
        one.name: one.to_numpy()
        for one in series
        if type(one.dtype).__name__ in _POLARS_NUMBERS
        and not one.has_nulls()
        and one.n_chunks() == 1
    }
    if others := [one for one in series if one.name not in columns]:
        table = to_table(polars.DataFrame(others))
        columns |= zip(table.column_names, table.columns, strict=True)
    return columns


def _with_foreign(table: pa.Table, foreign: list[str], order: list[str], rows: int) -> pa.Table:
    columns = dict.fromkeys(order) | dict.fromkeys(foreign, pa.nulls(rows, _FOREIGN))
    columns |= zip(table.column_names, table.columns, strict=True)
    return pa.table(columns, metadata=table.schema.metadata)


def mark_in(schema: pa.Schema) -> Mark:
    """An Arrow schema's mark. It is void once every column that it speaks of has been dropped."""
    if KEY not in (metadata := schema.metadata or {}):
        return Mark()
    try:
        stored = Mark.parse(metadata[KEY], FRAME)
    except MALFORMED:
        raise InputError("The streamscale mark in the data's schema is damaged.") from None
    is_void = stored.raw_types and stored.raw_types.keys().isdisjoint(schema.names)
    return Mark() if is_void else Mark(stored.scaler, stored.raw_types)


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """Columns made contiguous, in bands of rows that stay in the cache."""
    if matrix.flags.f_contiguous:
        return matrix.T
    columns, step = np.empty(matrix.shape[::-1], matrix.dtype), 1024
    for start in range(0, len(matrix), step):
        columns[:, start : start + step] = matrix[start : start + step].T
    return columns


def open_stream(data: Any) -> pa.RecordBatchReader:
    if hasattr(data, "scanner"):  # a pyarrow dataset
        return data.scanner().to_reader()
    if hasattr(data, "collect_batches"):  # a lazy Polars frame
        data = data.collect_batches()
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(
            f"A {type(data).__name__} is not data. Give paths, or an Arrow, pandas, Polars, NumPy "
            "or Dask table."
        )
    return pa.RecordBatchReader.from_stream(data)


def as_stream(data: Any) -> pa.RecordBatchReader:
    """A stream of types that Parquet can store, with every value kept."""
    if library_of(data) == "polars":
        import polars

        kinds = data.collect_schema()
        wide = [name for name, kind in kinds.items() if type(kind).__name__.endswith("Int128")]
        for name in kinds.keys() - wide:
            if _is_foreign_in_polars(kinds[name]):
                raise _unstorable(name, kinds[name])
        data = data.with_columns(polars.col(name).cast(polars.String) for name in wide)
    stream = open_stream(data)
    schema = _storable_batch(_empty_batch(stream.schema)).schema
    if schema == stream.schema:
        return stream
    return pa.RecordBatchReader.from_batches(schema, map(_storable_batch, stream))


def _empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _unstorable(name: str, kind: object) -> SchemaError:
    return SchemaError(
        f"{FRAME}: column {name!r} holds {kind}, which cannot be used or written. Convert it, or "
        "drop it."
    )


def unusable_content(kind: pa.DataType) -> str | None:
    """What a frame's column holds, if that bars it from any job that reads it."""
    if kind == _FOREIGN:
        return "values without an Arrow type"
    if pa.types.is_dictionary(kind) and not is_flat(kind):
        return "categories that are not single values"
    return None


def _storable_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = list(map(_storable, batch.schema.names, batch.columns))
    fields = [f.with_type(column.type) for f, column in zip(batch.schema, columns, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))


def _storable(name: str, column: pa.Array) -> pa.Array:
    kind = column.type
    if kind == pa.month_day_nano_interval():
        layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
        content = column.buffers()[1] or b""
        parts = np.frombuffer(content, layout, len(column), layout.itemsize * column.offset)
        names = list(layout.names or ())
        fields = [arrays.from_numpy(parts[part]) for part in names]
        return pa.StructArray.from_arrays(fields, names, mask=column.is_null())
    if pa.types.is_union(kind) or unusable_content(kind) or "month_day_nano_interval" in str(kind):
        raise _unstorable(name, kind)
    return column


def pandas_extras(schema: pa.Schema) -> set[str]:
    """The columns that hold a pandas index or categories."""
    try:
        frame = json.loads((schema.metadata or {}).get(b"pandas", b"{}"))
        columns, index = frame.get("columns", ()), frame.get("index_columns", ())
        categories = {c["field_name"] for c in columns if c["pandas_type"] == "categorical"}
        return categories | {name for name in index if isinstance(name, str)}
    except MALFORMED:
        raise InputError("The pandas metadata stored with the data is damaged.") from None


@dataclass(frozen=True, eq=False)
class TablePiece(Piece):
    """Some rows of a table in memory."""

    table: pa.Table
    rows: int
    size: int

    @property
    def in_memory(self) -> pa.Table:
        return self.table

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        for field in schema:
            if content := unusable_content(field.type):
                raise _unstorable(field.name, content)
        step = batch_rows or DEFAULT_TUNING.batch_rows(len(schema))
        for batch in self.table.select(schema.names).to_reader(step):
            if batch.num_rows:
                yield conform(batch, schema, "", approximate, FRAME)

    def fold(self, schema: pa.Schema, fold: Fold[Folded]) -> list[Folded]:
        return [fold(name, map(arrays.present, self.table[name].chunks)) for name in schema.names]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would send the whole table that it is a slice of.
        table, sink = self.table, pa.BufferOutputStream()
        for index, field in enumerate(table.schema):
            if (kind := without_views(field.type)) != field.type:  # and so would a slice of views
                table = table.set_column(index, field.name, table[index].cast(kind))
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return _unpickled, (sink.getvalue(), self.size)


def _unpickled(content: pa.Buffer, size: int) -> TablePiece:
    table = pa.ipc.open_stream(content).read_all()
    return TablePiece(table, table.num_rows, size)


def table_snapshot(table: pa.Table) -> Snapshot:
    step = max(current_tuning().piece_values // max(table.num_columns, 1), 1 << 16)
    step = round(step / arrays.BLOCK) * arrays.BLOCK or step  # whole blocks are read in place
    slices = [table.slice(start, step) for start in range(0, table.num_rows, step)]
    pieces: list[Piece] = [
        TablePiece(s, s.num_rows, 8 * s.num_rows * s.num_columns) for s in slices
    ]
    return Snapshot(FRAME, unmarked(table.schema), pieces, mark=mark_in(table.schema))


def frame_snapshot(data: Any, names_for_array: Callable[[int], Sequence[str] | None]) -> Snapshot:
    if library_of(data) != "polars" or len(data.shape) == 1:
        width = data.shape[-1] if getattr(data, "ndim", 0) == 2 else 1
        return table_snapshot(to_table(data, names_for_array(width)))
    import polars

    # Converting text outlasts a fit. It stays as Polars holds it, and is cast where it is read.
    texts = [name for name, kind in data.schema.items() if kind == polars.String]
    table = to_table(data.with_columns(polars.lit(None).alias(name) for name in texts))
    schema = table.schema
    for name in texts:
        index = schema.get_field_index(name)
        table = table.set_column(index, name, pa.chunked_array(data[name]))
        schema = schema.set(index, pa.field(name, pa.large_string()))
    return replace(table_snapshot(table), schema=schema)
