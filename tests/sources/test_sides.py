"""A row's side: the same for one key in any type, and independent of an earlier split's."""

import json
import shutil
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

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
from streamscale.sources.draws import GOLDEN, mixed
from streamscale.sources.identity import spelled
from streamscale.sources.sides import distinct_hashes

ROWS = 6000


def table(first=0, rows=ROWS, keys=None):
    ids = np.arange(first, first + rows)
    return pa.table({"id": ids, "k": ids % keys if keys else ids, "x": np.sin(ids) * 9 + 50})


def held_out(data, out, fraction, **options):
    shutil.rmtree(out, ignore_errors=True)
    streamscale.split(data, out, test_fraction=fraction, **options)
    return set(read(f"{out}/test", "id"))


def share(data, out, fraction, **options):
    return len(held_out(data, out, fraction, **options)) / pq.read_table(data).num_rows


def as_first_release_wrote(folder, path):
    rows = read(folder)
    mark = json.loads(rows.schema.metadata[b"streamscale"])
    del mark["splits"]
    return write(path, rows.replace_schema_metadata({"streamscale": json.dumps(mark)}))


# As the first release gave them.
@pytest.mark.parametrize(
    ("keys", "seed", "rows"),
    [
        (range(-5, 25), 0, [1, 5, 6, 7, 8, 13, 14, 17, 18, 26, 27, 28]),
        (range(-5, 25), 3, [4, 5, 8, 16, 20, 24, 25, 28, 29]),
        ([f"user {n}é" for n in range(30)], 0, [3, 5, 6, 8, 11, 13, 15, 16, 17, 19, 22, 29]),
        ([f"user {n}é" for n in range(30)], 3, [3, 7, 9, 10, 12, 15, 20, 22, 24, 26, 28]),
        ([2**63 - 1 - n for n in range(30)], 0, [20, 24, 28]),
    ],
)
def test_a_first_split_by_integers_or_text_keeps_its_sides(keys, seed, rows):
    path = write("in.parquet", {"k": list(keys), "id": range(30)})
    assert held_out(path, "out", 0.3, key="k", split_seed=seed) == set(rows)


@pytest.mark.parametrize("earlier", [{}, {"key": "id"}, {"key": "k", "split_seed": 1}])
def test_an_unrelated_split_does_not_move_keys(earlier):
    path = write("in.parquet", table(keys=300))
    expected = held_out(path, "whole", 0.3, key="k")
    gone = held_out(path, "first", 0.2, **earlier)
    assert held_out("first/train", "second", 0.3, key="k") == expected - gone


@pytest.mark.parametrize("key", ["k", None])
def test_each_further_split_holds_out_its_fraction(key):
    write("in.parquet", table())
    streamscale.run("in.parquet", "run", columns=["x"], test_fraction=0.2, key=key)
    steps = [
        ("in.parquet", "first", 0.2),
        ("first/train", "second", 0.25),
        ("second/train", "third", 0.1),
        ("first/test", "of test", 0.5),
        ("run/train", "of run", 0.25),
    ]
    for data, out, fraction in steps:
        assert share(data, out, fraction, key=key) == pytest.approx(fraction, abs=0.04), out


def test_the_mark_carries_a_split_of_few_keys_through_scaling():
    """Too few to show by themselves that they lie on one side."""
    write("in.parquet", table(keys=30))
    held_out("in.parquet", "first", 0.2, key="k")
    expected = held_out("first/train", "second", 0.2, key="k")  # the same draw would give none
    streamscale.run("in.parquet", "run", columns=["x"], test_fraction=0.2, key="k")
    scaler = streamscale.fit("first/train", columns=["x"])
    streamscale.transform("first/train", scaler, "scaled.parquet")
    streamscale.transform("scaled.parquet", scaler, "raw", inverse=True)
    for data in ("run/train", "scaled.parquet", "raw"):
        assert held_out(data, "out", 0.2, key="k") == expected


def test_sides_without_a_record_of_their_split_are_known_by_their_keys():
    held_out(write("in.parquet", table()), "first", 0.2, key="k")
    for side, after in (("first/train", "second"), ("second/train", "third")):
        expected = held_out(side, after, 0.25, key="k")
        frame = pl.DataFrame(read(side))
        frame.write_parquet("polars.parquet")
        frame.write_csv("polars.csv")
        old = as_first_release_wrote(side, "old.parquet")
        for data in (frame, "polars.parquet", "polars.csv", old):
            assert held_out(data, "out", 0.25, key="k") == expected
    renamed = read("first/train").rename_columns(["id", "customer", "x"])
    renamed = write("renamed.parquet", renamed)
    assert share(renamed, "out", 0.25, key="customer") == pytest.approx(0.25, abs=0.03)


def test_an_old_side_with_too_few_keys_to_be_sure_is_refused():
    held_out(write("in.parquet", table(keys=60)), "first", 0.2, key="k")
    old = as_first_release_wrote("first/train", "old.parquet")
    with pytest.raises(StreamscaleError, match="one side of an earlier split.*`split_seed`"):
        held_out(old, "out", 0.25, key="k")
    assert share(old, "out", 0.25, key="k", split_seed=1) > 0.1


@pytest.mark.parametrize("is_marked", [True, False])
def test_split_and_unsplit_files_together_need_another_seed(is_marked):
    held_out(write("in.parquet", table()), "first", 0.2, key="k")
    side = read("first/train")
    write("mixed/0.parquet", side if is_marked else side.replace_schema_metadata())
    write("mixed/1.parquet", table(ROWS))
    with pytest.raises(StreamscaleError, match="one side of a.*`split_seed`"):
        held_out("mixed", "out", 0.25, key="k")
    assert share("mixed", "out", 0.25, key="k", split_seed=1) == pytest.approx(0.25, abs=0.02)


NUMBERS, DAYS = range(-20, 21), [date(2024, 1, 1) + timedelta(day) for day in range(41)]
MIDNIGHTS = [datetime.combine(day, time()) for day in DAYS]
QUARTERS, TINY = [n / 4 for n in NUMBERS], [f"{n}e-9" for n in NUMBERS]


def decimals(values, kind):
    return pa.array([Decimal(value) for value in values], kind)


@pytest.mark.parametrize(
    "forms",
    [
        [
            pa.array(NUMBERS, pa.int8()),
            pa.array(np.array(NUMBERS, np.float16)),
            pa.array(map(float, NUMBERS)),
            pa.array(map(str, NUMBERS)).dictionary_encode(),
            decimals(NUMBERS, pa.decimal128(38, 10)),
            decimals(NUMBERS, pa.decimal32(5, 0)),
            decimals(NUMBERS, pa.decimal256(60, 30)),
        ],
        [pa.array(QUARTERS, pa.float32()), decimals(QUARTERS, pa.decimal128(38, 10))],
        [pa.array(map(float, TINY)), decimals(TINY, pa.decimal128(38, 10))],
        [
            pa.array([float(f"{n}e20") for n in NUMBERS]),
            decimals([n * 10**20 for n in NUMBERS], pa.decimal128(38, 2)),
        ],
        [
            pa.array(DAYS),
            pa.array(DAYS, pa.date64()),
            pa.array(map(str, DAYS), pa.string_view()),
            *(pa.array(MIDNIGHTS, pa.timestamp(unit)) for unit in ("s", "ns")),
            pa.array([day.replace(tzinfo=UTC) for day in MIDNIGHTS]),
        ],
        [pa.array([time(0, n) for n in range(41)], t) for t in (pa.time32("s"), pa.time64("ns"))],
        [pa.array(map(timedelta, NUMBERS), pa.duration(unit)) for unit in ("s", "ns")],
    ],
)
def test_one_key_whatever_its_type(forms):
    spellings = [spelled(pa.concat_arrays([f, pa.nulls(1, f.type)])).to_pylist() for f in forms]
    assert len(set(spellings[0])) == 42 and all(found == spellings[0] for found in spellings)
    sides = [held_out({"k": form, "id": range(41)}, "out", 0.5, key="k") for form in forms]
    assert all(side == sides[0] for side in sides)


@pytest.mark.parametrize("seed", range(6))
def test_nan_is_a_missing_key(seed):
    sides = [
        held_out({"k": [*range(40), gap], "id": range(41)}, "out", 0.5, key="k", split_seed=seed)
        for gap in (None, float("nan"))
    ]
    assert sides[0] == sides[1]


@pytest.mark.parametrize("ending", ["+00:00", "Z", "-0800", ".123456789+09", " UTC", " +05:30"])
def test_test_from_a_day_in_the_columns_zone(cli, ending):
    times = ["2024-02-29T00:00:00", "2024-02-29 23:59:59", "2024-03-01 00:00:00"]
    Path("in.csv").write_text(
        "id,at\n" + "".join(f"{n},{t}{ending}\n" for n, t in enumerate(times))
    )
    cli("split", "in.csv", "--test-from", "at=2024-03-01", "-o", "out")
    assert read("out/test", "id") == [2]


def test_test_from_across_a_change_of_offset_and_from_an_instant():
    times = ["2024-03-30 23:30+01:00", "2024-03-31 23:30+02:00", "2024-04-01 00:30+02:00"]
    for start, rows in (("2024-04-01", [2]), ("2024-03-31T21:30:00Z", [1, 2])):
        streamscale.split(
            {"at": times, "id": range(3)}, "out", test_from=f"at={start}", overwrite=True
        )
        assert read("out/test", "id") == rows


def from_value(value):
    streamscale.split("a.parquet", "sides", test_from=f"t={value}")
    return pq.read_table("sides/test")["row"].to_pylist()


@pytest.mark.parametrize("times", ["int64", "int96"])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", timezone(-timedelta(hours=9.5))])
def test_test_from_in_the_zone_that_only_pandas_metadata_gives(times, zone):
    hours = pd.date_range("2024-01-01", periods=48, freq="h", tz=zone, unit="ns")
    fastparquet.write("a.parquet", pd.DataFrame({"row": range(48), "t": hours}), times=times)
    assert from_value("2024-01-02") == list(range(24, 48))


@pytest.mark.parametrize(
    ("values", "start"),
    [
        (pa.array([17 * 10**17 + step for step in (-1, 0, 1)]), "1.7e18"),
        (pa.array([2**64 - 3, 2**64 - 2, 2**64 - 1], pa.uint64()), f"{2**64 - 3}.5"),
        (pa.array([-2, -1, 0], pa.int8()), "-1.5"),
        (pa.array(np.float16([0, 0.1, 1])), "0.1"),
        (pa.array(np.float32([0, 0.7, 1])), "0.7"),
        (pa.array([str(2**53 + step) for step in range(3)]), 2**53 + 1),
        (pa.array(["1", "+2.0", "1e1"]).dictionary_encode(), 2),
        (pa.array(["1", "3", "inf"], pa.string_view()), 2),
        (pa.array([Decimal(10**20 + step) for step in range(3)]), f"{10**20}.5"),
    ],
)
def test_test_from_compares_numbers_exactly(values, start):
    pq.write_table(pa.table({"row": range(3), "t": values}), "a.parquet")
    assert from_value(start) == [1, 2]


@pytest.mark.parametrize(
    ("values", "start", "message"),
    [
        (["1", "nan"], 1, "missing values"),
        (["1", "a"], 1, "needs numbers"),
        ([1, 2], "nan", "cannot be compared"),
        ([1, 2], "1e999999999", "no test rows"),
        (np.float16([1, 2]), "-1e9", "no train"),
    ],
)
def test_test_from_without_an_answer(values, start, message):
    pq.write_table(pa.table({"row": range(2), "t": values}), "a.parquet")
    with pytest.raises(StreamscaleError, match=message):
        from_value(start)


def test_long_keys_keep_their_hashes_in_little_memory():
    lengths = [0, 1 << 17, 0, 5, 300_000, 1, *[130] * 30_000]
    keys = [(b"%d," % row * length)[:length] for row, length in enumerate(lengths)]
    values = pa.array(keys)
    tracemalloc.start()
    hashes, rows = distinct_hashes(values, values.type)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    def plainly(key):
        terms = [place << 8 | byte for place, byte in enumerate(key)]
        return mixed(np.array(terms, np.uint64) + np.uint64(GOLDEN)).sum()

    assert hashes[rows][:2000].tolist() == list(map(plainly, keys[:2000]))
    assert peak < 3 * values.nbytes
