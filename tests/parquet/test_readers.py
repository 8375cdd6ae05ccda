"""Whatever wrote the input, every reader must see the NumPy answer, also through statistics."""

import math
import tempfile
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from conformance import READERS, numbers
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import streamscale

pytestmark = [
    pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning"),
    pytest.mark.usefixtures("small_pages"),
]
TYPES = [
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64()),
    *(pa.decimal128(7, 2), pa.decimal128(15, 3), pa.decimal128(30, 4)),
]
CODECS = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]


@st.composite
def columns(draw, rows):
    kind, rng = draw(st.sampled_from(TYPES)), np.random.default_rng(draw(st.integers(0, 999)))
    distinct = draw(st.sampled_from([1, 3, 100, 10**6]))
    codes = rng.integers(0, distinct, rows)
    if draw(st.booleans()):
        codes.sort()
    nulls = rng.random(rows) < draw(st.sampled_from([0, 0, 0.05, 0.9]))
    if draw(st.booleans()) and nulls.any():
        nulls[: rows // 2] = True  # whole pages of them
    nulls[-1] = False
    if pa.types.is_decimal(kind):
        values = [Decimal(int(code) - 40).scaleb(-kind.scale) for code in codes]
    elif pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        values = rng.integers(limits.min, limits.max, min(distinct, rows), kind.to_pandas_dtype())[
            codes % rows
        ]
    else:
        values = (codes % 2000 / 8 - 5).astype(kind.to_pandas_dtype())
        for odd in draw(
            st.lists(st.sampled_from([math.nan, math.inf, -math.inf, -0.0]), max_size=2)
        ):
            values[rng.integers(0, rows - 1)] = odd
    return pa.array(values, kind, mask=nulls), bool(nulls.any()) or draw(st.booleans())


@st.composite
def tables(draw):
    rows = draw(st.sampled_from([2, 50, 3000, 20_000]))
    drawn = [draw(columns(rows)) for _ in range(draw(st.integers(1, 3)))]
    fields = [pa.field(f"c{i}", array.type, nullable) for i, (array, nullable) in enumerate(drawn)]
    table = pa.Table.from_arrays([array for array, _ in drawn], schema=pa.schema(fields))
    table = table.add_column(
        0, "tags", pa.array([[row % 3, None][: row % 3] for row in range(rows)])
    )
    return table.append_column("id", pa.array(np.arange(rows))).append_column(
        "text", pa.array([f"t{r % 7}" for r in range(rows)])
    )


def write_with_pyarrow(draw, table, path, codec, group_rows):
    encodings = {}
    if draw(st.booleans()):
        for field in table.schema:
            if pa.types.is_integer(field.type) and draw(st.booleans()):
                encodings[field.name] = "DELTA_BINARY_PACKED"
            elif pa.types.is_floating(field.type) and draw(st.booleans()):
                encodings[field.name] = "BYTE_STREAM_SPLIT"
    pq.write_table(
        table,
        path,
        row_group_size=group_rows,
        compression=codec,
        use_dictionary=not encodings and draw(st.sampled_from([True, True, False])),
        column_encoding=encodings or None,
        dictionary_pagesize_limit=draw(st.sampled_from([256, 1 << 20])),
        data_page_size=draw(st.sampled_from([512, 1 << 20])),
        data_page_version=draw(st.sampled_from(["1.0", "2.0"])),
        write_page_index=draw(st.booleans()),
        write_page_checksum=draw(st.booleans()),
        write_statistics=draw(st.sampled_from([True, True, False])),
        store_decimal_as_integer=draw(st.booleans()),
        store_schema=draw(st.booleans()),
    )


def write_with_polars(draw, table, path, codec, group_rows):
    codec = "uncompressed" if codec == "none" else codec
    pl.DataFrame(table).write_parquet(
        path,
        compression=codec,
        row_group_size=group_rows,
        data_page_size=draw(st.sampled_from([512, None])),
    )


def write_with_duckdb(draw, table, path, codec, group_rows):
    table = table.cast(
        pa.schema(
            [f.with_type(pa.float32()) if f.type == pa.float16() else f for f in table.schema]
        )
    )
    codec, version = (
        {"none": "uncompressed", "lz4": "lz4_raw"}.get(codec, codec),
        draw(st.sampled_from(["V1", "V2"])),
    )
    connection = duckdb.connect()
    connection.register("source", table)
    connection.execute(
        f"COPY source TO '{path}' (COMPRESSION {codec}, ROW_GROUP_SIZE {group_rows}, "
        f"PARQUET_VERSION {version})"
    )
    try:
        pq.read_table(path)
    except OSError:  # DuckDB's deltas of int32 can take 33 bits, which the format forbids
        reject()


def check_queries(path, name, expected):
    """Filters and extremes are answered from statistics where a file has them."""
    plain = expected[~np.isnan(expected)].astype(np.float64)
    has_nan = pc.any(pc.is_nan(pq.read_table(path)[name])).as_py()
    nans = pc.sum(pc.is_nan(pq.read_table(path)[name])).as_py()
    connection, frame = duckdb.connect(), pl.scan_parquet(path)
    for value in {float(plain.min()), float(plain.max()), float(np.sort(plain)[len(plain) // 2])}:
        for symbol, test in (("=", "eq"), ("<=", "le"), (">=", "ge")):
            wanted = int(getattr(plain, f"__{test}__")(value).sum())
            assert pq.read_table(path, filters=[(name, symbol, value)]).num_rows == wanted
            wanted += nans * (test == "ge")  # these two order NaN above everything
            query = f"SELECT count(*) FROM '{path}' WHERE {name} {symbol} ?"
            assert connection.execute(query, [value]).fetchone()[0] == wanted
            assert frame.filter(getattr(pl.col(name), test)(value)).collect().height == wanted
    low, high, count = connection.execute(
        f"SELECT min({name}), max({name}), count({name}) FROM '{path}'"
    ).fetchone()
    assert (low, count) == (plain.min(), len(plain) + nans)
    assert math.isnan(high) if has_nan else high == plain.max()
    assert frame.select(low=pl.col(name).min(), high=pl.col(name).max()).collect().row(0) == (
        plain.min(),
        plain.max(),
    )


def check_statistics(path, name):
    file = pq.ParquetFile(path)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        [chunk] = [
            c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == name
        ]
        column = file.read_row_group(index, [name])[0]
        assert chunk.statistics is None or chunk.statistics.null_count in (None, column.null_count)
        if chunk.statistics is not None and chunk.statistics.has_min_max:
            values = column.drop_null().to_numpy()
            assert (chunk.statistics.min, chunk.statistics.max) == (values.min(), values.max())


@settings(max_examples=120)
@given(
    tables(),
    st.sampled_from([write_with_pyarrow, write_with_pyarrow, write_with_polars, write_with_duckdb]),
    st.data(),
)
def test_every_reader_sees_the_numpy_answer(table, writer, data):
    draw = data.draw
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        writer(
            draw,
            table,
            source,
            draw(st.sampled_from(CODECS)),
            draw(st.sampled_from([1100, 9000, 10**6])),
        )
        fill = draw(st.sampled_from([None, None, None, 1.5]))
        scaler = streamscale.fit(
            source, method=draw(st.sampled_from(["standard", "minmax"])), fill=fill
        )
        streamscale.transform(
            source, scaler, out, compression=draw(st.sampled_from([None, None, *CODECS]))
        )
        raw, outputs = (
            pq.read_table(source),
            {reader: read(out) for reader, read in READERS.items()},
        )
        assert list(scaler.columns) == [name for name in table.column_names if name.startswith("c")]
        for name, column in scaler.columns.items():
            values = numbers(raw[name])
            finite, statistics = values[np.isfinite(values)], scaler.statistics[name]
            assert (statistics.count, statistics.min, statistics.max) == (
                len(finite),
                finite.min(),
                finite.max(),
            )
            assert statistics.mean == pytest.approx(
                finite.mean(), rel=1e-12, abs=1e-12 * np.abs(finite).max()
            )
            if finite.min() < finite.max():
                assert statistics.std == pytest.approx(finite.std(ddof=1), rel=1e-11)
            origin, linear = (
                getattr(column.map, "origin", 0),
                getattr(column.map, "inner", column.map),
            )
            if origin:  # long integers are measured from it exactly
                exact = raw[name].to_pylist()
                values = np.array([math.nan if v is None else float(v - origin) for v in exact])
            values = values if fill is None else np.where(np.isnan(values), fill - origin, values)
            narrow = raw[name].type in (pa.float16(), pa.float32())
            expected = ((values - linear.centre) / linear.divisor).astype("f4" if narrow else "f8")
            for reader, output in outputs.items():
                np.testing.assert_array_equal(numbers(output[name]), expected, reader)
                assert output[name].null_count == (0 if fill else raw[name].null_count)
            check_statistics(out, name)
            check_queries(out, name, expected)
        for output in outputs.values():
            assert (
                output.select(["tags", "id", "text"]).to_pydict()
                == table.select(["tags", "id", "text"]).to_pydict()
            )


def test_pages_that_are_stored_as_snappy_literals(tune):
    tune(block_rows=20_000)
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=100_000), "code": rng.integers(0, 4000, 100_000)}
    pq.write_table(pa.table(rows), "in.parquet")
    streamscale.run("in.parquet", "out", test_fraction=0.2, method="none")
    [part] = map(str, Path("out/train").glob("*.parquet"))
    expected = pq.read_table(part).to_pandas()
    stored = expected["x"].to_numpy()[20_000:30_000].tobytes()  # across Snappy's blocks of 64 KB
    assert stored in Path(part).read_bytes() and expected["x"].isin(rows["x"]).all()
    assert pl.read_parquet(part).to_pandas().equals(expected)
    assert duckdb.read_parquet(part).df().equals(expected)
    assert pd.read_parquet(part, engine="fastparquet").equals(expected)
