import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector
from tests.helpers import fit, kept, nearly_exact


@pytest.fixture
def counts(rng):
    X = rng.poisson(0.3, (100, 50)) * rng.choice([1.0, -2.5], 50)
    X[:, 10], X[:, 11], X[:, 12], X[:, 13] = 0, 3, X[:, 0], rng.normal(5, 1, 100)
    return X, np.where(np.abs(X[:, :3]).sum(axis=1) > 1, 1, -1)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_matrix", "coo_matrix", "csr_array", "csc_array", "coo_array"])
def test_a_sparse_matrix_scores_what_its_dense_copy_scores_and_stays_sparse(counts, kind):
    X, y = counts
    matrix = getattr(sparse, kind)(X)
    pipeline = make_pipeline(GradientFeatureSelector(5, random_state=0), LogisticRegression()).fit(matrix, y)
    np.testing.assert_allclose(pipeline[0].scores_, fit(X, y).scores_, rtol=1e-3)
    reduced = pipeline[0].transform(matrix)
    assert sparse.issparse(reduced)
    np.testing.assert_array_equal(reduced.toarray(), X[:, pipeline[0].support_])


def test_stored_gaps_and_sparse_frames_are_read_as_their_dense_copies(counts):
    X, y = counts
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 0))
    assert kept(selector := fit(frame, y)) == kept(fit(X, y))
    assert sparse.issparse(selector.transform(frame))
    X[::7, 1] = np.nan
    np.testing.assert_allclose(fit(sparse.csr_matrix(X), y).scores_, fit(X, y).scores_, rtol=1e-3)


def test_a_matrix_of_zeros_has_finite_scores():
    assert np.isfinite(fit(sparse.csr_matrix((40, 6)), np.arange(40) % 2).scores_).all()


@nearly_exact
def test_unsorted_and_repeated_indices_are_summed_and_the_input_is_unchanged(rng):
    parts = rng.normal(size=600), rng.integers(8, size=600), np.arange(0, 601, 6)
    matrix = sparse.csr_matrix(tuple(part.copy() for part in parts), shape=(100, 8))
    y = matrix.toarray()[:, 5] > 0
    np.testing.assert_allclose(fit(matrix, y).scores_, fit(matrix.toarray(), y).scores_, rtol=1e-3)
    for found, original in zip((matrix.data, matrix.indices, matrix.indptr), parts, strict=True):
        np.testing.assert_array_equal(found, original)


def test_a_stored_infinity_is_named(counts):
    counts[0][17, 4] = np.inf
    with pytest.raises(ValueError, match="Column 4 has an infinite value in row 17"):
        fit(sparse.csc_matrix(counts[0]), counts[1])


def test_a_wide_matrix_is_never_made_dense(rng):
    words = sparse.csr_matrix((np.ones(30_000), (np.arange(30_000) // 20, rng.integers(300_000, size=30_000))))
    planted = rng.random((1500, 3)) < 0.2
    matrix = sparse.hstack([sparse.csr_matrix(planted), words])
    tracemalloc.start()
    try:
        assert kept(fit(matrix, planted.any(axis=1))) == [0, 1, 2]
        assert tracemalloc.get_traced_memory()[1] < 1500 * 300_000  # a byte a cell
    finally:
        tracemalloc.stop()
