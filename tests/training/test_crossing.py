"""Scores and sums by code equal a one-hot matrix's, whichever columns are crossed."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from streamscale.training.batch import Batch, Layout


@given(
    st.lists(st.integers(2, 40), min_size=1, max_size=6),
    st.sampled_from([1, 50, 3000]),
    st.sampled_from([1, 3]),
    st.sampled_from([np.uint8, np.float32, np.float64]),
)
@example([32, 32, 32, 2], 200_000, 1, np.uint8)  # the largest table
def test_against_a_one_hot_matrix(cardinalities, rows, outputs, code_type):
    rng, layout = np.random.default_rng(0), Layout(2, tuple(cardinalities), outputs)
    dense = np.stack([rng.normal(size=rows), np.ones(rows)])
    codes = [rng.integers(0, size, rows) for size in cardinalities]
    matrix = np.vstack(
        [dense, *(np.eye(n)[:, c] for n, c in zip(cardinalities, codes, strict=True))]
    )
    batch = Batch(layout, dense, [c.astype(code_type) for c in codes], np.zeros(rows), None)
    theta = rng.normal(size=(outputs, layout.width))
    scores, counts = batch.scores(theta.ravel()), np.zeros(sum(cardinalities))
    np.testing.assert_allclose(scores.reshape(outputs, -1), theta @ matrix, atol=1e-12)
    sums = batch.sums(scores, counts).reshape(outputs, -1)
    np.testing.assert_allclose(sums, theta @ matrix @ matrix.T, rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(counts, matrix[2:].sum(axis=1))
