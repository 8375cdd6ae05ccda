"""A Polars frame's text is converted only where it is read, and no job can tell."""

import pickle

import numpy as np
import polars as pl
import pytest
from support import read

import streamscale
from streamscale.core.tuning import tuned
from streamscale.sources.frames import frame_snapshot

ROWS = 200_000
FRAME = pl.DataFrame(
    {
        "note": [f"a note of some length, number {n}" for n in range(ROWS)],
        "x": np.arange(ROWS) % 97 * 1.5,
        "city": ["Oslo", None, "São Paulo", ""] * (ROWS // 4),
    }
)


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "city"}, {"encode": "city=ordinal"}, {"test_fraction": 0.2, "key": "note"}],
)
def test_the_output_is_that_of_the_frame_as_arrow(tmp_path, options):
    streamscale.run(FRAME, tmp_path / "polars", **options)
    streamscale.run(FRAME.to_arrow(), tmp_path / "arrow", **options)
    assert read(tmp_path / "polars/train").equals(read(tmp_path / "arrow/train"))


def test_a_piece_travels_with_its_own_text_alone():
    with tuned(piece_values=1):
        snapshot = frame_snapshot(FRAME.rechunk(), lambda width: None)
    sent = pickle.dumps(last := snapshot.pieces[-1])
    assert len(sent) < 100 * last.rows < FRAME.estimated_size()
    batch = next(pickle.loads(sent).batches(snapshot.schema))
    assert batch.to_pylist() == FRAME[-last.rows :][: len(batch)].to_dicts()
