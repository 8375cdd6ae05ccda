import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS_TRAIN, files_in, mixed_table, read, reference, write

import streamscale
from streamscale.parquet import structs
from streamscale.parquet.footer import footer_of


def scale(path, out="out.parquet", **options):
    streamscale.transform(path, streamscale.fit(path, **options), out)
    return out


def chunk_bytes(path, leaf):
    content = Path(path).read_bytes()
    footer = footer_of(content)
    start, stop = footer.span(footer.group(0).chunks[leaf].meta)
    return content[start:stop]


def with_footer(path, change):
    """Rewrites a file's only row group's metadata."""
    content = Path(path).read_bytes()
    footer = footer_of(content)
    group = footer.group(0)
    change(group)
    Path(path).write_bytes(
        content[: footer.data_end] + footer.outline.footer([structs.encode(group)], group.rows)
    )


def test_the_sample_goes_by_pages_and_other_columns_are_copied(monkeypatch):
    monkeypatch.setattr("streamscale.parquet.split_group.decode", None)
    monkeypatch.setattr("streamscale.engine.parts.BatchWriter", None)
    out = scale(FLIGHTS_TRAIN, target="arr_delay")
    for leaf in (2, 11):
        assert chunk_bytes(out, leaf) == chunk_bytes(FLIGHTS_TRAIN, leaf)
    assert pq.read_metadata(out).row_group(0).column(10).statistics.has_min_max
    assert pq.read_metadata(out).created_by == pq.read_metadata(FLIGHTS_TRAIN).created_by


def test_statistics_come_from_the_values_not_the_footer():
    path = write("in.parquet", {"x": [2.0, float("nan"), 2.0]})
    assert pq.read_metadata(path).row_group(0).column(0).statistics.max == 2
    with pytest.warns(streamscale.StreamscaleWarning, match="Constant"):
        scaler = streamscale.fit(path)
    assert (scaler.statistics["x"].count, scaler.statistics["x"].nans) == (2, 1)
    streamscale.transform(path, scaler, "out.parquet")
    assert not pq.read_metadata("out.parquet").row_group(0).column(0).statistics.has_min_max


def test_dictionary_extremes_that_the_footer_does_not_confirm_are_no_bounds():
    path = write("in.parquet", {"x": [1.0, 2.0, 9.0]})

    def narrow(group):
        group.chunks[0].meta.statistics.max = np.float64(2).tobytes()

    with_footer(path, narrow)
    assert not pq.read_metadata(scale(path)).row_group(0).column(0).statistics.has_min_max


def test_a_wrong_null_count_in_the_footer_does_not_change_the_statistics():
    path = write(
        "in.parquet", {"x": pa.array(np.arange(20_000.0), mask=np.arange(20_000) % 2 == 1)}
    )
    with_footer(path, lambda group: setattr(group.chunks[0].meta.statistics, "null_count", 3))
    statistics = streamscale.fit(path).statistics["x"]
    assert (statistics.count, statistics.nulls, statistics.mean) == (10_000, 10_000, 9999)


def test_row_group_sizes_offsets_and_sort_order_are_true():
    table = pa.table({"day": ["a", "b", "c"], "x": [1, 2, 4], "z": ["q", "r", "s"]})
    order = [pq.SortingColumn(i) for i in range(3)]
    out = scale(
        write("in.parquet", table, sorting_columns=order, write_page_index=True, row_group_size=2)
    )
    footer, position = footer_of(Path(out).read_bytes()), 4
    for group in map(footer.group, range(2)):
        assert group.offset == position
        position += group.size
    assert position == footer.data_end
    group = pq.read_metadata(out).row_group(0)
    assert group.sorting_columns == (order[0],)
    assert not group.column(1).has_column_index and not group.column(0).has_offset_index


def test_field_ids_and_spark_metadata_follow_the_new_type():
    spark = {
        "type": "struct",
        "fields": [{"name": "x", "type": "integer", "nullable": True, "metadata": {}}],
    }
    key = b"org.apache.spark.sql.parquet.row.metadata"
    schema = pa.schema(
        [pa.field("x", pa.int32(), metadata={"PARQUET:field_id": "7"})], {key: json.dumps(spark)}
    )
    out = scale(write("in.parquet", pa.table({"x": [1, 2]}, schema)))
    assert json.loads(pq.read_metadata(out).metadata[key])["fields"][0]["type"] == "double"
    assert duckdb.sql(
        f"SELECT field_id, type FROM parquet_schema('{out}') WHERE name = 'x'"
    ).fetchall() == [(7, "DOUBLE")]


@pytest.mark.parametrize("codec", [None, "snappy"])
def test_fastparquet_pads_its_pages(codec):
    values = np.where(np.arange(30_000) % 7, np.arange(30_000.0) + 1, np.nan)
    pd.DataFrame({"x": values, "n": np.arange(30_000, dtype="i4") + 1}).to_parquet(
        "in.parquet", engine="fastparquet", compression=codec
    )
    out = scale("in.parquet")
    np.testing.assert_allclose(
        read(out)["x"].to_numpy(),
        (values - np.nanmean(values)) / np.nanstd(values, ddof=1),
        atol=1e-12,
    )
    assert pq.read_metadata(out).row_group(0).column(1).statistics.min == min(read(out, "n"))


@pytest.mark.parametrize("out", ["folder", "one.parquet"])
def test_a_row_group_shared_by_columns_gives_the_same_bytes(tune, out):
    path = write("in.parquet", mixed_table(50_000))
    scaler = streamscale.fit(path)
    streamscale.transform(path, scaler, f"alone/{out}", workers=1)
    tune(fragment_bytes=100_000)
    streamscale.transform(path, scaler, f"shared/{out}", workers=3)
    assert files_in("shared") == files_in("alone") != {}


def test_a_long_chunk_is_reencoded_in_bounded_steps(tune):
    tune(reencode_rows=1000, splice_bytes=8000)
    values = np.arange(5500) % 17
    out = scale(
        write(
            "in.parquet", {"x": values}, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED"
        )
    )
    np.testing.assert_allclose(
        pl.read_parquet(out)["x"], (values - values.mean()) / values.std(ddof=1), atol=1e-14
    )


def test_more_columns_than_can_be_open_at_once(tune):
    matrix = np.random.default_rng(0).normal(size=(3000, 40))
    path = write("in.parquet", {f"x{i}": matrix[:, i] for i in range(40)}, row_group_size=2000)
    tune(open_bytes=400_000)
    batches = streamscale.batches(path, streamscale.fit(path, method="none"), dtype="float64")
    np.testing.assert_array_equal(np.concatenate(list(batches)), matrix)


def test_public_files_conform(capsys):
    import conformance

    assert conformance.main(reference("parquet-testing")) == 0, capsys.readouterr().out
