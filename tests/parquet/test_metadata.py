"""What an output's metadata says is true of its own rows, whichever files they came from."""

import json
import os
import struct
from decimal import Decimal
from pathlib import Path

import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read, write

import streamscale
from streamscale import StreamscaleError

pytestmark = pytest.mark.filterwarnings(
    "ignore::streamscale.StreamscaleWarning", "ignore:.*fastparquet"
)
SPARK = b"org.apache.spark.sql.parquet.row.metadata"


@pytest.fixture(autouse=True)
def input_folder(in_own_folder):
    os.mkdir("in")


def parts(place):
    return [Path(place)] if Path(place).is_file() else sorted(Path(place).rglob("*.parquet"))


def scale(out, **options):
    streamscale.transform("in", streamscale.fit("in", columns="x", **options), out)
    return parts(out)


def split(data="in"):
    streamscale.split(data, "split", test_fraction=0.4)
    return parts("split")


def predict(out, keep="*"):
    model = streamscale.train({"x": [1.0, 2, 4], "y": [1.0, 2, 3]}, target="y", epochs=1)
    streamscale.predict("in", model, out, keep=keep)
    return parts(out)


@pytest.mark.parametrize("count", [3, 200, 300])
def test_enums_with_other_lists_keep_their_values(count):
    frames = []
    for number, size in enumerate((200, count)):
        words = [f"{number}-{word}" for word in range(size)]
        frame = pl.DataFrame(
            {"x": np.arange(size) * 1.0, "word": words, "e": pl.Series(words, dtype=pl.Enum(words))}
        )
        if count == 3:
            frame = frame.head(50).with_columns(list=pl.concat_list("e"), struct=pl.struct("e"))
        frame.write_parquet(f"in/{number}.parquet")
        frames.append(frame)
    for outputs in (scale("o"), scale("o.parquet"), split(), predict("p"), predict("p.parquet")):
        found = [row for path in outputs for row in pl.read_parquet(path).to_dicts()]
        assert len(found) == sum(map(len, frames)) == sum(len(read(path)) for path in outputs)
        for row in found:
            assert row["e"] == row["word"]
            assert count > 3 or (row["list"], row["struct"]) == ([row["e"]], {"e": row["e"]})
    if count < 256:
        for path, frame in zip(parts("split/train"), frames, strict=True):
            assert pl.read_parquet_schema(path)["e"] == frame["e"].dtype


def test_extension_types_that_differ_do_not_share_a_file():
    for number, unit in enumerate("DM"):
        notes = {"ARROW:extension:name": "test.period", "ARROW:extension:metadata": unit}
        schema = pa.schema([("x", pa.float64()), pa.field("at", pa.int64(), metadata=notes)])
        write(f"in/{number}.parquet", pa.table([np.arange(20.0), np.arange(20)], schema=schema))
    with pytest.raises(StreamscaleError, match="'at' has one extension type in in/0"):
        scale("o.parquet")
    fields = [pq.read_schema(path).field("at") for path in split()]
    assert [field.metadata[b"ARROW:extension:metadata"] for field in fields] == [b"D", b"M"] * 2


def write_places(number, code, kind="Point", x=float):
    corner = 50 * number
    column = {"encoding": "WKB", "geometry_types": [kind], "bbox": [corner] * 4}
    column["crs"] = {"id": {"authority": "EPSG", "code": code}, "remarks": str(number)}
    geo = {"version": "1.1.0", "primary_column": "at", "columns": {"at": column}}
    places = [struct.pack("<BIdd", 1, 1, corner, corner)] * 20
    table = pa.table({"x": np.arange(20.0), "at": places, "k": np.zeros(20, x)})
    write(f"in/{number}.parquet", table.replace_schema_metadata({"geo": json.dumps(geo)}))
    return column


def geometry_of(path):
    return json.loads(pq.read_metadata(path).metadata[b"geo"])["columns"]["at"]


@pytest.mark.parametrize("options", [{}, {"flag_missing": "x"}])
@pytest.mark.parametrize("kind", [float, int])
def test_one_file_of_geoparquet_states_what_holds_for_all(kind, options):
    first, _ = write_places(0, 3857), write_places(1, 3857, "Point Z", kind)
    for [path] in (scale("o.parquet", **options), predict("p.parquet")):
        assert geometry_of(path) == {"encoding": "WKB", "geometry_types": [], "crs": first["crs"]}


def test_each_part_keeps_its_crs_and_two_do_not_share_a_file():
    columns = [write_places(0, 4326), write_places(1, 3857, x=int)]
    assert list(map(geometry_of, scale("o"))) == list(map(geometry_of, predict("p"))) == columns
    assert list(map(geometry_of, split())) == columns * 2
    with pytest.raises(StreamscaleError, match="'at' does not have the same CRS in in/0"):
        scale("o.parquet")
    assert b"geo" not in pq.read_metadata(predict("p.parquet", keep="k")[0]).metadata


def test_parquets_own_geometries_in_two_systems_do_not_share_a_file():
    for number, crs in enumerate(("OGC:CRS84", "OGC:CRS83")):
        duckdb.sql(
            f"copy (select range::double x, 'POINT(1 2)'::geometry('{crs}') g from range(20)) "
            f"to 'in/{number}.parquet' (geoparquet_version none)"
        )

    def types(paths):
        return [str(pq.read_metadata(path).schema.column(1).logical_type) for path in paths]

    assert len(set(types(parts("in")))) == 2
    assert types(split()) == types(parts("in")) * 2
    with pytest.raises(StreamscaleError, match="One file cannot hold both"):
        scale("o.parquet")


def test_a_note_of_one_file_is_not_put_on_the_rows_of_another(tune):
    for day in "123":
        table = pa.table({"x": np.arange(20.0)}, metadata={"day": day, "owner": "me"})
        write(f"in/{day}.parquet", table)

    def notes(paths):
        return [(m.get(b"day"), m[b"owner"]) for m in (pq.read_schema(p).metadata for p in paths)]

    assert notes(scale("o")) == [(b"1", b"me"), (b"2", b"me"), (b"3", b"me")]
    assert set(notes([*scale("o.parquet"), *split()])) == {(None, b"me")}
    tune(gathered_groups=2)
    assert notes(scale("gathered")) == [(None, b"me")]


INDEXES = {
    "named": [pd.RangeIndex(1000, 1020, name="id")],
    "named from 0": [pd.RangeIndex(20, name="id")] * 3,
    "named like a column": [pd.RangeIndex(5, 25, name="x")],
    "slices": [pd.RangeIndex(20 * at, 20 * at + 20, name="id") for at in range(3)],
    "apart": [pd.RangeIndex(*ends, name="id") for ends in ((90, 30, -3), (20,), (7, 27))],
    "default": [pd.RangeIndex(20)] * 3,
}
ROUTES = {
    "copy": {},
    "gather": {"gathered_groups": 2, "joined_rows": 0},
    "gather by encoding": {"gathered_groups": 2},
    "joined": {"gathered_groups": 2, "tiny_rows": 0},
    "pages": {"page_rows": 1},
    "encode": {},
}


def frames_in(paths, engine="pyarrow"):
    return [pd.read_parquet(path, engine=engine) for path in paths]


def assert_labelled(frames, index):
    """Column `row` says which of the input's rows each is."""
    assert sum(map(len, frames)) == len(index)
    for frame in filter(len, frames):
        assert (frame.index.name, list(frame.index)) == (index.name, list(index[frame["row"]]))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", INDEXES)
def test_the_labels_of_a_range_index_stay_with_their_rows(case, route, tune):
    tune(**ROUTES[route])
    for number, index in enumerate(INDEXES[case]):
        rows = np.arange(20, dtype="i4" if route == "encode" and number else "i8") + 20 * number
        frame = pd.DataFrame({"x": rows * 1.0, "row": rows}, index=index)
        frame.to_parquet(f"in/{number}.parquet", row_group_size=5)
    index = INDEXES[case][0].append(INDEXES[case][1:])
    streamscale.run("in", "run", columns="x", test_fraction=0.4)
    folders = [scale("o"), scale("flagged", flag_missing="x"), predict("p")]
    others = [scale("o.parquet"), predict("p.parquet"), split(), parts("run")]
    for paths in folders:
        assert all(
            set(read(p).column_names) <= {"x", "x_missing", "row", "prediction"} for p in paths
        )
    scale("o.csv")
    text = pd.read_csv("o.csv")
    if case == "default":
        assert list(text) == ["x", "row"]
        for path in (path for paths in folders + others for path in paths):
            assert pq.read_schema(path).pandas_metadata["index_columns"] == []
            assert "__index_level_0__" not in read(path).column_names
        return
    assert list(text.iloc[:, 2]) == list(index)
    for paths in others + folders:
        assert_labelled(frames_in(paths), index)
        if case != "named like a column":  # whose name it drops from pandas' own files too
            assert_labelled(frames_in(paths, "fastparquet"), index)


@pytest.mark.parametrize("name", ["id", None])
@pytest.mark.parametrize("is_file", [True, False])
def test_pandas_reads_the_labels_from_a_folder_of_several_parts(name, is_file, tune):
    tune(piece_values=20, part_bytes=(1, 1))
    index = pd.RangeIndex(1000, 141_000, name=name)
    frame = pd.DataFrame({"x": np.arange(140_000.0), "row": np.arange(140_000)}, index)
    frame.to_parquet("in/a.parquet", row_group_size=50_000)
    streamscale.transform("in" if is_file else frame, streamscale.fit(frame, columns="x"), "o")
    assert len(parts("o")) > 1
    pd.testing.assert_index_equal(pd.read_parquet("o").index, index)
    if name:
        assert_labelled(frames_in(split("o")), index)


def test_a_default_range_goes_under_the_name_of_the_others():
    indexes = [pd.RangeIndex(12), pd.RangeIndex(50, 62, name="id")]
    for number, index in enumerate(indexes):
        rows = np.arange(12) + 12 * number
        pd.DataFrame({"x": rows * 1.0, "row": rows}, index).to_parquet(f"in/{number}.parquet")
    assert_labelled(frames_in(split()), indexes[0].append(indexes[1]).rename("id"))


def test_one_run_of_labels_stays_a_range_in_one_file():
    frame = pd.DataFrame({"x": np.arange(30.0)}, index=pd.RangeIndex(5, 65, 2, name="id"))
    frame[:10].to_parquet("in/0.parquet")
    frame[10:].to_parquet("in/1.parquet")
    [path] = scale("o.parquet")
    assert read(path).column_names == ["x"]
    pd.testing.assert_index_equal(pd.read_parquet(path).index, frame.index, exact=True)


@pytest.mark.parametrize("source", ["frame", "feather", "several files"])
def test_labels_come_through_from_other_sources(source):
    frame = pd.DataFrame({"row": np.arange(40)}, index=pd.RangeIndex(100, 140, name="id"))
    if source == "feather":
        frame.to_feather("in/a.feather")
    elif source == "several files":
        fastparquet.write("in", frame, file_scheme="hive", row_group_offsets=10)
    assert_labelled(frames_in(split(frame if source == "frame" else "in")), frame.index)


def test_unnamed_ranges_stay_where_they_can_and_never_become_a_column():
    frame = pd.DataFrame({"x": np.arange(40.0), "row": np.arange(40)})
    frame[10:20].to_parquet("in/0.parquet")
    frame[30:].to_parquet("in/1.parquet")
    assert [part.index[0] for part in frames_in(scale("o"))] == [10, 30]
    for path in (*scale("o.parquet"), *split()):
        assert read(path).column_names == ["x", "row"]
        assert pq.read_schema(path).pandas_metadata["index_columns"] == []


def test_ranges_of_two_names_do_not_share_a_column():
    for name in "ab":
        pd.DataFrame({"x": [1.0, 2]}, pd.RangeIndex(2, name=name)).to_parquet(f"in/{name}.parquet")
    assert [frame.index.name for frame in frames_in(scale("o"))] == ["a", "b"]
    with pytest.raises(StreamscaleError, match="named 'a' in in/a.parquet but 'b' in in/b"):
        scale("o.parquet")


@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
@pytest.mark.parametrize("dtype", ["category", "boolean"])
def test_keys_that_become_columns_are_read_as_they_are_stored(dtype, engine):
    keys = list("abab") if dtype == "category" else [False, True] * 2
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "k": pd.Series(keys, dtype=dtype)})
    frame.to_parquet("in", partition_cols=["k"])
    for paths in (scale("o.parquet"), predict("p.parquet")):
        found = frames_in(paths, engine)[0]["k"]
        assert [key.lower() for key in found] == sorted(str(key).lower() for key in keys)


def test_sparks_schema_does_not_hide_keys_that_become_columns():
    row = {"fields": [{"name": "x", "type": "double", "nullable": True, "metadata": {}}]}
    write("in/k=1/a.parquet", pa.table({"x": [1.0, 2]}, metadata={SPARK: json.dumps(row)}))
    assert SPARK in pq.read_metadata(scale("o")[0]).metadata
    assert SPARK not in pq.read_metadata(scale("o.parquet")[0]).metadata


@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
def test_pandas_account_of_a_column_holds_for_a_later_files_rows(engine):
    numbers = [[1, 2], pd.array([2**60 + 1, None] * 100, "Int64")]
    frames = []
    for number, values in enumerate(numbers):
        words = pd.Categorical([f"{number}-{row}" for row in range(len(values))])
        frames.append(pd.DataFrame({"x": np.arange(len(values)) * 1.0, "n": values, "word": words}))
        frames[-1].to_parquet(f"in/{number}.parquet", engine=engine)

    def rows(frames):
        return sorted(row for f in frames for row in zip(f["word"], map(str, f["n"]), strict=True))

    for paths in (scale("o.parquet"), split(), predict("p"), predict("p.parquet")):
        assert rows(frames_in(paths, engine)) == rows(frames)


TIMES = list(pd.to_datetime(["2024-01-01 00:00:00.001000", "2024-01-01 00:00:00.000001"], utc=True))


@pytest.mark.parametrize("is_index", [False, True])
@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([None, "a"], [pa.null(), pa.string()]),
        (TIMES, [pa.timestamp(unit, "Asia/Tokyo") for unit in ("ms", "us")]),
        ([Decimal("1.5"), Decimal("12.25")], [pa.decimal128(2, 1), pa.decimal128(4, 2)]),
    ],
)
def test_pandas_reads_a_column_that_was_widened(values, types, is_index):
    for number, (value, kind) in enumerate(zip(values, types, strict=True)):
        frame = pd.DataFrame({"x": [1.0 + number], "k": pd.array([value], pd.ArrowDtype(kind))})
        (frame.set_index("k") if is_index else frame).to_parquet(f"in/{number}.parquet")
    for paths in (scale("o.parquet"), scale("o"), predict("p.parquet")):
        found = [value for frame in frames_in(paths) for value in frame.reset_index()["k"]]
        assert [None if pd.isna(value) else value for value in found] == values


def test_a_scaled_list_has_one_type_in_files_with_and_without_arrows_schema():
    table = pa.table({"v": pa.array([[1.0, 2], [3, 5]], pa.large_list(pa.float64()))})
    write("in/0.parquet", table)
    write("in/1.parquet", table, store_schema=False)
    streamscale.transform("in", streamscale.fit("in", columns="v"), "o")
    first, second = map(read, parts("o"))
    assert first.equals(second)
