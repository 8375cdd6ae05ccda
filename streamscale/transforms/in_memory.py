"""Applies a scaler to data in memory, and gives back the kind that it was given."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError, UsageError, missing_column
from streamscale.core.rewrites import Change, Rewrite, arrange
from streamscale.executors.resources import available_cores
from streamscale.options.typecheck import conformed
from streamscale.parquet.retype import rearranged_schema, retyped_schema
from streamscale.sources import frames
from streamscale.sources.frames import FRAME
from streamscale.sources.mark import Mark, unmarked
from streamscale.sources.needs import Needs
from streamscale.sources.sampling import Column, column_sample
from streamscale.sources.schemas import check_names
from streamscale.transforms import scaled_check
from streamscale.transforms.at_once import scaled_at_once
from streamscale.transforms.base import Transform, scaled_type
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.indicators import LEAST_ROWS
from streamscale.transforms.mappings import is_one_record, is_one_value, mapping_column
from streamscale.transforms.number import raw_type_name
from streamscale.transforms.scaled_check import Claim, Evidence
from streamscale.transforms.unseen import point_out_mostly_unseen
from streamscale.transforms.value_maps import NotWhole

_THREADED_VALUES = 1 << 20
_BLOCK_VALUES = 1 << 15
_NO_MARK = Mark()
_LONG = (pa.int64(), pa.uint64())  # which NumPy would round to floats, to hold a null


def _each(work: Callable[[Any], Any], items: Sequence[Any], values: int) -> list[Any]:
    if values < _THREADED_VALUES:
        return [work(item) for item in items]
    step = max(1, len(items) * _THREADED_VALUES // values)  # a future outlasts a short column
    runs = (items[at : at + step] for at in range(0, len(items), step))
    with ThreadPoolExecutor(available_cores()) as pool:
        return [*chain.from_iterable(pool.map(lambda run: [*map(work, run)], runs))]


def named_columns(names: Sequence[str], array: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """An array as a matrix, and its columns' names. One dimension is a row, or a lone column."""
    matrix = frames.as_matrix(array[None] if array.ndim == 1 and len(names) > 1 else array)
    width = matrix.shape[1]
    labels = Needs(numbers=tuple(names)).names_for_array(width) or frames.array_names(width)
    if not set(names) <= set(labels):
        raise SchemaError(f"The array has {width} columns, but the scaler's are {len(names)}.")
    return matrix, list(labels)


def evidence_in(rows: int, column: Callable[[str], Column], mark: Mark = _NO_MARK) -> Evidence:
    """What data in memory says of whether it is scaled."""
    samples = [lambda name: column_sample(column(name))]
    return Evidence(FRAME, mark, None if rows < LEAST_ROWS else lambda names: samples)


def table_evidence(table: pa.Table | pa.RecordBatch) -> Evidence:
    return evidence_in(len(table), table.column, frames.mark_in(table.schema))


def _type_of(column: Column) -> pa.DataType:
    if isinstance(column, np.ndarray):
        return arrays.ARROW_TYPES.get(column.dtype, pa.float64())
    return arrays.plain_type(column.type)


def _applied(rewrite: Rewrite, columns: Mapping[str, Column], counts: Counter[str]) -> Change[Any]:
    """A value map keeps NumPy arrays and chunks as they are. All else goes through `apply`."""
    name, mapping = rewrite.inputs[0], rewrite.value_map
    if mapping and isinstance(column := columns[name], np.ndarray):
        return name, False, {name: arrays.in_blocks(mapping, column)}
    if mapping and isinstance(column, pa.ChunkedArray):
        chunks = [arrays.map_array(chunk, mapping) for chunk in column.chunks]
        return name, False, {name: pa.chunked_array(chunks, mapping.type)}
    given = [columns[name] for name in rewrite.inputs]
    given = [arrays.from_numpy(c) if isinstance(c, np.ndarray) else arrays.whole(c) for c in given]
    made = zip(rewrite.outputs, rewrite.apply(given, counts), strict=True)
    return name, rewrite.keeps_input, {field.name: column for field, column in made}


def _as_numpy(column: Column) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    if not arrays.is_numeric(kind := _type_of(column)) and kind != pa.bool_():
        raise UsageError("An array of numbers cannot hold this scaler's text. Give a frame.")
    return arrays.with_nans(arrays.whole(column))


def _exact_numpy(column: pa.Array) -> np.ndarray:
    """As objects, where NumPy would round the values or drop their time zone."""
    if getattr(column.type, "tz", None) or (column.null_count and column.type in _LONG):
        return np.array(column.to_pylist(), object)
    return column.to_numpy(False)


@dataclass(frozen=True)
class FrameScaler:
    """Each kind of data is taken apart into NumPy or Arrow columns, and put together again."""

    scaler: Fitted
    inverse: bool
    dtype: str | None
    raw: bool = False
    already_scaled: bool = False

    def __call__(self, data: Any) -> Any:
        for name in ("inverse", "raw", "already_scaled"):
            conformed(name, getattr(self, name) or False, bool)
        if self.inverse:
            self.scaler.check_inverse()
        if isinstance(data, np.ndarray):
            return self._array(data)
        if isinstance(data, pa.Table | pa.RecordBatch):
            return self._arrow(data)
        library = frames.library_of(data)
        if library in ("pandas", "polars") and frames.is_frame(data):
            if len(data.shape) == 1:
                scaled = self(data.to_frame())
                return scaled[scaled.columns[0]] if scaled.shape[1] == 1 else scaled
            return self._pandas(data) if library == "pandas" else self._polars(data)
        if isinstance(data, Mapping):
            return self._dictionary(data)
        # Lazy data needs its types before its values are known, so the inverse gives floats.
        lazy = replace(self, dtype=self.dtype or "float64") if self.inverse else self
        if library == "dask":
            return lazy._dask(data)
        if library == "polars":
            schema = lazy._polars(data.clear().collect()).schema
            in_order = {"predicate_pushdown": False, "projection_pushdown": False}
            return data.map_batches(lazy._polars, schema=schema, streamable=True, **in_order)
        stream = frames.open_stream(data)
        schema = lazy._arrow(arrays.empty_table(stream.schema)).schema
        return pa.RecordBatchReader.from_batches(schema, lazy._stream(stream))

    def must_change(self, evidence: Evidence) -> bool:
        """Refuse data in the wrong form. False if it is to stay as it is, being scaled already."""
        claim = Claim(self.already_scaled, self.raw)
        if not self.inverse:
            return scaled_check.needs_scaling(self.scaler, evidence, claim)
        scaled_check.require_scaled(self.scaler, evidence, claim, needs_mark=False)
        return True

    def _read(self, present: Sequence[str], column: Callable[[str], Column]) -> dict[str, Column]:
        """The columns that the transforms use, each checked."""
        check_names(present, FRAME)
        known, columns, is_scaled = set(present), {}, self.inverse or self.already_scaled
        for t in self.scaler.writers:
            for name in (*t.outputs, *t.inputs[1:]) if is_scaled else t.inputs:
                if name not in known:
                    raise missing_column(FRAME, name, present)
                columns[name] = values = column(name)
                if not isinstance(values, np.ndarray):
                    t.read_type(name, values.type, FRAME)
                elif t.takes_lists:
                    t.read_type(name, _type_of(values), FRAME)
        return columns

    def _changes(self, columns: Mapping[str, Column], rows: int) -> list[Change[Any]]:
        counts: Counter[str] = Counter()

        def applied(*rewrites: Rewrite) -> list[Change[Any]]:
            return [_applied(rewrite, columns, counts) for rewrite in rewrites]

        def change(t: Transform) -> list[Change[Any]]:
            if not self.inverse:
                return applied(t.rewrite(_type_of(columns[t.name]), self.dtype))
            try:
                return applied(*t.inverse(None, self.dtype))
            except NotWhole:
                return applied(*t.inverse(None, "float64"))

        if not self.inverse and (at_once := scaled_at_once(self.scaler, columns, self.dtype)):
            return [(name, False, {name: column}) for name, column in at_once.items()]
        made = _each(change, self.scaler.writers, rows * len(columns))
        point_out_mostly_unseen(self.scaler, counts, rows)
        return [one for changes in made for one in changes]

    def _checked_changes(
        self, columns: Mapping[str, Column], rows: int, mark: Mark = _NO_MARK
    ) -> list[Change[Any]]:
        """No changes, if the data is scaled already."""
        must_change = self.must_change(evidence_in(rows, columns.__getitem__, mark))
        return self._changes(columns, rows) if must_change else []

    def _arrow(self, table: Any) -> Any:
        names, mark = table.schema.names, frames.mark_in(table.schema)
        stored = dict(zip(names, table.columns, strict=True))
        columns, raw_types = self._read(names, stored.__getitem__), mark.raw_types
        changes = self._checked_changes(columns, len(table), mark)
        made = arrange(stored, changes)
        types = {name: made[name].type for _, _, new in changes for name in new}
        retyped = {n: kind for n, kind in types.items() if n in self.scaler.scaled_numbers}
        added = pa.schema({n: kind for n, kind in types.items() if n not in retyped})
        schema = retyped_schema(table.schema, retyped)
        if added or list(made) != names:
            schema = rearranged_schema(schema, list(made), added)
        metadata = unmarked(schema).metadata or {}
        if not self.inverse:
            if changes:
                kinds = {n: _type_of(stored[first]) for first, _, new in changes for n in new}
                raw_types = {name: raw_type_name(kind) for name, kind in kinds.items()}
            metadata |= Mark(self.scaler.fingerprint, raw_types).metadata()
        return type(table).from_arrays(list(made.values()), schema=schema.with_metadata(metadata))

    def _stream(self, stream: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        """The first rows are checked once, together, as soon as there are enough."""
        is_scaled = self.inverse or self.already_scaled
        checked = replace(self, already_scaled=is_scaled, raw=not is_scaled)
        first: list[pa.RecordBatch] | None = []
        for batch in stream:
            if first is not None and len(batch):
                first.append(batch)
                if sum(map(len, first)) >= LEAST_ROWS:
                    self.must_change(table_evidence(pa.Table.from_batches(first, stream.schema)))
                    first = None
            yield checked._arrow(batch)

    def _polars(self, frame: Any) -> Any:
        import polars

        stored = dict(zip(frame.columns, frame.get_columns(), strict=True))
        used = [stored[n] for n in {*self.scaler.inputs, *self.scaler.outputs} & stored.keys()]
        columns = frames.polars_columns(used)
        changes = self._checked_changes(self._read(frame.columns, columns.__getitem__), len(frame))
        if not any(new for _, _, new in changes):
            return frame.drop(name for name, _, _ in changes)
        made = arrange(stored, changes)
        if arrow := {n: c for n, c in made.items() if isinstance(c, pa.Array | pa.ChunkedArray)}:
            converted = polars.DataFrame(polars.from_arrow(pa.table(arrow), rechunk=False))
            made |= zip(arrow, converted.get_columns(), strict=True)
        return polars.DataFrame(
            [polars.Series(n, c) if isinstance(c, np.ndarray) else c for n, c in made.items()]
        )

    def _pandas(self, frame: Any) -> Any:
        import pandas

        names = [str(label) for label in frame.columns]
        is_scaled = self.inverse or self.already_scaled
        read = (n for t in self.scaler.writers for n in (t.inputs[1:] if is_scaled else t.inputs))
        unlisted = set(read).difference(names)
        if levels := [level for level in frame.index.names if level in unlisted]:
            scaled = self._pandas(frame.reset_index(levels))
            if any(level in self.scaler.scaled for level in levels):
                return scaled  # their outputs are features, and so columns
            return scaled.drop(columns=levels).set_axis(frame.index)
        stored = dict(zip(names, (series for _, series in frame.items()), strict=True))

        def column(name: str) -> Column:
            series = stored[name]
            if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
                return series.to_numpy()
            return frames.to_table(series.reset_index(drop=True))[0]

        def like(series: Any, made: Column) -> Any:
            """An output in the family of types that its input had: NumPy, Arrow or masked."""
            if isinstance(made, np.ndarray):
                return made
            if isinstance(dtype := series.dtype, pandas.ArrowDtype):
                return pandas.arrays.ArrowExtensionArray(made)
            made = arrays.whole(made)
            is_masked = not isinstance(dtype, np.dtype) and dtype.kind in "biuf"
            if made.type not in arrays.DTYPES:  # NumPy has no time zones, nor pandas' text type
                return made.to_pandas().array.copy()
            if not is_masked and not (made.null_count and made.type in _LONG):
                return made.to_numpy(zero_copy_only=False, writable=True)
            is_float = pa.types.is_floating(made.type)
            masked = pandas.arrays.FloatingArray if is_float else pandas.arrays.IntegerArray
            return masked(arrays.slots(made).copy(), ~arrays.validity(made))

        changes = [
            (name, keeps, {n: like(stored[name], made) for n, made in new.items()})
            for name, keeps, new in self._checked_changes(self._read(names, column), len(frame))
        ]
        made = arrange(stored, changes)
        content = (c.array.copy() if isinstance(c, pandas.Series) else c for c in made.values())
        result = pandas.DataFrame(dict(enumerate(content)), index=frame.index, copy=False)
        labels = dict(zip(names, frame.columns, strict=True))
        result.columns = frame.columns if list(made) == names else [labels.get(n, n) for n in made]
        result.attrs = frame.attrs
        return result

    def _dictionary(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        """One record, or a column for each name. None and masked values are taken as NaN."""
        keys = {str(key): key for key in record}
        stored = {name: record[key] for name, key in keys.items()}
        is_record = is_one_record(self.scaler, stored)

        def column(name: str) -> Column:
            return mapping_column(self.scaler, name, stored[name], is_record)

        columns = self._read(list(keys), column)
        changes = self._checked_changes(columns, max(map(len, columns.values()), default=0))
        for name, _, new in changes:
            for output, made in new.items():
                if isinstance(made, np.ndarray):
                    new[output] = made.item() if is_one_value(stored[name]) else made
                else:
                    new[output] = made[0].as_py() if is_record else _exact_numpy(made)
        return {keys.get(name, name): value for name, value in arrange(stored, changes).items()}

    def _array(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.names:
            raise UsageError("Convert a structured array to a frame or a plain array first.")
        names = self.scaler.array_columns[bool(self.inverse or self.already_scaled)]
        matrix, labels = named_columns(names, array)
        dtype = arrays.DTYPES[scaled_type(arrays.ARROW_TYPES[matrix.dtype], self.dtype)]
        if not self.must_change(evidence_in(len(matrix), lambda n: matrix[:, labels.index(n)])):
            return np.array(matrix, dtype).reshape(array.shape)
        for key in {key for t in self.scaler.writers for key in t.inputs[1:]}:
            keys = matrix[:, labels.index(key)]
            if not np.array_equal(keys.astype(dtype).astype(keys.dtype), keys, equal_nan=True):
                raise UsageError(f"An array of {dtype} cannot hold the key {key!r}. Give a frame.")
        line = self.scaler.matrix_map if labels == names else None

        def by_column(rows: slice) -> list[np.ndarray]:
            columns = dict(zip(labels, matrix[rows].T, strict=True))
            changes = replace(self, dtype=dtype.name)._changes(columns, 0)
            return list(map(_as_numpy, arrange(columns, changes).values()))

        def scale(rows: slice) -> None:
            if line is not None:
                # After an overflow, the columns one by one find which to name.
                with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
                    result[rows] = (line.invert if self.inverse else line.apply)(matrix[rows])
                    return
            for index, values in enumerate(by_column(rows)):
                result[rows, index] = values

        width = len(labels) if self.scaler.is_one_to_one else len(by_column(slice(0)))
        result = np.empty_like(matrix, dtype, subok=False, shape=(len(matrix), width))
        step = _BLOCK_VALUES if line is None else max(1, 4 * _BLOCK_VALUES // width)
        _each(scale, [slice(at, at + step) for at in range(0, len(matrix), step)], matrix.size)
        if width == len(labels):
            return result.reshape(array.shape)
        return result[0] if array.ndim == 1 and len(labels) > 1 else result

    def _dask(self, collection: Any) -> Any:
        from streamscale.sources.collections import in_whole_rows, is_array

        if not is_array(collection):
            return collection.map_partitions(self, meta=self(collection._meta))
        rows = in_whole_rows(collection)
        meta = self(np.empty((0, *rows.shape[1:]), rows.dtype))
        return rows.map_blocks(self, meta=meta, chunks=(rows.chunks[0], *meta.shape[1:]))

    def __dask_tokenize__(self) -> object:
        return self.scaler.fingerprint, self.inverse, self.dtype, self.raw, self.already_scaled
