"""Rows read straight from pages reach a model whole, in step, and scaled as NumPy scales them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

import streamscale
from streamscale import StreamscaleError

pytestmark = [
    pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning"),
    pytest.mark.usefixtures("small_pages"),
]
ROWS = 40_000


def awkward_table():
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "distinct": rng.normal(1e9, 1, ROWS),
            "narrow": rng.integers(-100, 100, ROWS).astype(np.int8),
            "late_null": pa.array(rng.random(ROWS), mask=np.arange(ROWS) == ROWS - 500),
            "holed": np.where(rng.random(ROWS) < 1e-4, np.inf, rng.random(ROWS)).astype("f4"),
            "y": np.where(rng.random(ROWS) < 0.3, np.nan, np.arange(ROWS)),
        }
    )


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "row_group_size": st.sampled_from([3000, 9000, ROWS]),
            "data_page_size": st.sampled_from([1000, 1 << 20]),
            "dictionary_pagesize_limit": st.sampled_from([5000, 1 << 20]),
            "write_statistics": st.booleans(),  # without them, a null is found only when reached
        }
    ),
    st.booleans(),
    st.sampled_from([100, 1024, 50_000]),
    st.sampled_from([None, 700, 10_000]),
)
def test_batches_hold_each_row_once(layout, shuffle, batch_size, buffer_rows):
    table = awkward_table()
    scaler = streamscale.fit(path := write("in.parquet", table, **layout), target="y")
    options = {"shuffle": shuffle, "batch_size": batch_size, "buffer_rows": buffer_rows}
    batches = list(streamscale.batches(path, scaler, target="y", **options))
    assert {len(target) for _, target in batches[:-1]} <= {batch_size}
    assert batches[0][0].flags.writeable  # or PyTorch warns
    features, rows = (np.concatenate(side) for side in zip(*batches, strict=True))
    assert (np.diff(rows) < 0).mean() > 0.4 if shuffle else (np.diff(rows) > 0).all()
    np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(np.isfinite(table["y"])))
    for found, (name, own) in zip(features.T, scaler.statistics.items(), strict=True):
        scaled = (table[name].to_numpy().astype(float) - own.mean) / own.std
        expected = np.where(np.isfinite(scaled), scaled, 0).astype(np.float32)
        np.testing.assert_array_equal(found, expected[rows.astype(int)])


@pytest.mark.parametrize("scaled_first", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "minmax", "range": (-3, 5)},
        {"method": "maxabs"},
        {"method": "none"},
        {"method": "robust", "clip": True},
        {"fill": "mean"},
    ],
    ids=str,
)
def test_every_linear_method_trains_to_the_same_line(options, scaled_first):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((5, ROWS))
    normal[3, 5] = 0
    columns = {
        "offset": 1e7 + normal[0],
        "tiny": 1e-60 * normal[1],
        "huge": 1e60 * normal[2],
        "gappy": np.where(normal[3] == 0, np.nan, normal[3]),
    }
    path = write("in.parquet", columns | {"y": (y := [1, -2, 3, 4, 0.1] @ normal)})
    scaler = streamscale.fit(path, target="y", **options)
    if scaled_first:
        streamscale.transform(path, scaler, path := "scaled")
    model = streamscale.train(path, target="y", scaler=scaler)
    design = np.column_stack([*normal[:4], np.ones(ROWS)])
    best = np.linalg.lstsq(design, y)[0][:4] * [1, 1e60, 1e-60, 1]
    np.testing.assert_allclose(list(model.coefficients.values()), best, rtol=1e-3)


def test_damage_found_while_streaming_names_the_file():
    path = write("in.parquet", awkward_table(), write_page_checksum=True, data_page_size=1000)
    scaler = streamscale.fit(path, target="y")
    chunk = pq.read_metadata(path).row_group(0).column(0)
    content = bytearray(Path(path).read_bytes())
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - 9] ^= 1
    Path(path).write_bytes(content)
    with pytest.raises(StreamscaleError, match=r"in\.parquet is damaged"):
        streamscale.train(path, target="y", scaler=scaler)
