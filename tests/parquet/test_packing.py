"""Indices and levels that we pack are read back by another decoder, and masks keep their rows."""

import numpy as np
import pytest
from fastparquet import cencoding

from streamscale.parquet import unpacking
from streamscale.parquet.damage import Damaged
from streamscale.parquet.packing import narrowest, packed_indices, packed_levels
from streamscale.parquet.row_mask import RowMask


def drawn(rng, entries, run):
    values = np.append(rng.integers(0, entries, 2 + 3000 // run), entries - 1)
    return np.repeat(values, rng.integers(run // 2 + 1, run + 1, len(values)))


@pytest.mark.parametrize("run", [1, 60, 200, 20_000])
def test_indices_of_every_width_come_back(run):
    rng = np.random.default_rng(run)
    for bits in range(27):
        indices = drawn(rng, 1 << bits, run).astype(narrowest(bits))
        page = b"".join(packed_indices(indices, 1 << bits))
        found = unpacking.unpack_indices([(page, len(indices))], 1 << bits)
        assert np.array_equal(np.concatenate([*found]), indices), bits
        assert len(page) <= 16 + len(indices) * (max(bits, 1) + 3 * (bits > 16)) / 8 + page[0]
        if bits <= 24:
            out = np.zeros(len(indices), np.int32)
            streams = (
                cencoding.NumpyIO(a.view(np.uint8)) for a in (np.frombuffer(page[1:], "u1"), out)
            )
            cencoding.read_rle_bit_packed_hybrid(
                next(streams), page[0], len(page) - 1, next(streams), 4
            )
            assert np.array_equal(out, indices), bits


@pytest.mark.parametrize("run", [1, 500, 20_000])
def test_levels_come_back(run):
    valid = drawn(np.random.default_rng(run), 2, run).astype(bool)
    page = b"".join(packed_levels(valid, len(valid)))
    assert int.from_bytes(page[:4], "little") == len(page) - 4
    assert unpacking.unpack_levels(((page[4:], len(valid)),)).to_pylist() == valid.tolist()


@pytest.mark.parametrize("is_bare", [True, False])
def test_an_index_beyond_the_dictionary_is_damage(monkeypatch, is_bare):
    if not is_bare:
        monkeypatch.setattr(unpacking, "_passes_indices_on", lambda: False)
    pages = [(b"".join(packed_indices(np.uint8([0, 6, 2]), 7)), 3)]
    assert next(unpacking.decode_indices(pages, 7)).tolist() == [0, 6, 2]
    with pytest.raises(Damaged):
        list(unpacking.decode_indices(pages, 6))


def test_a_mask_gives_any_window_of_its_rows():
    is_test = np.random.default_rng(0).random(1000) < 0.3
    mask = RowMask.of(np.split(is_test, [3, 3, 500]))
    assert mask.counts == (1000 - is_test.sum(), is_test.sum())
    for start, rows in ((0, 1000), (3, 8), (999, 1), (64, 0)):
        _, inner = mask.cut([start, rows])
        assert np.array_equal(inner.window(0, rows).is_test, is_test[start : start + rows])
        assert inner.counts[1] == is_test[start : start + rows].sum()


def test_runs_of_millions_are_packed():
    indices = np.repeat(np.uint8([0, 2, 1]), [2_500_000, 10, 1 << 20])
    pages = [(b"".join(packed_indices(indices, 3)), len(indices))]
    np.testing.assert_array_equal(np.concatenate([*unpacking.decode_indices(pages, 3)]), indices)
