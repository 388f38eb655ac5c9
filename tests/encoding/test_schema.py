import numpy as np
import pytest
from scipy import stats

from gradselect._encoding.schema import scan
from tests.helpers import table_of


def scan_of(X, y, weights=None, groups=None):
    return scan(table_of(X, y, weights, groups), X.min(axis=0), X.max(axis=0))


@pytest.mark.parametrize("shape", [(30, 4), (700, 1500), (9000, 40)])
def test_encoded_columns_have_zero_mean_and_unit_variance_under_the_weights(rng, shape):
    X, weights = 1e9 + rng.exponential(size=shape), rng.random(shape[0])
    schema = scan_of(X, rng.normal(size=len(X)), weights)
    encoded = schema.encode(X, np.arange(shape[1]))
    np.testing.assert_allclose(np.average(encoded, axis=0, weights=weights), 0, atol=1e-5)
    np.testing.assert_allclose(np.average(encoded**2, axis=0, weights=weights), 1, rtol=1e-4)


def test_the_scan_s_statistics_equal_plain_ones(rng):
    X = rng.uniform(size=(500, 3)) ** 2
    y = X[:, 0] + rng.uniform(size=500)
    schema = scan_of(X, y)
    terms = stats.zscore(X) * stats.zscore(y)[:, None]
    np.testing.assert_allclose(schema.slope, terms.sum(axis=0) ** 2 / (terms**2).sum(axis=0))
    np.testing.assert_allclose(schema.kurtosis, stats.kurtosis(X, fisher=False))
    for column, bend in zip(X.T, schema.bend, strict=True):
        beyond_line = column**2 - np.polyval(np.polyfit(column, column**2, 1), column)
        assert bend == pytest.approx(500 * np.corrcoef(beyond_line, y)[0, 1] ** 2, rel=0.03)


def test_the_share_between_subjects_is_the_intraclass_correlation(rng):
    groups = np.arange(6000) % 2000
    y = 2 * rng.normal(size=2000)[groups] + rng.normal(size=6000)
    assert scan_of(rng.normal(size=(6000, 2)), y, groups=groups).subject_share == pytest.approx(0.8, abs=0.03)


def test_copied_rows_merge_with_their_summed_weight(rng):
    X, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    rows = np.r_[np.arange(20), 3, 3, 5, 7]
    X = X[rows]
    X[-1, -1] += 1  # no longer a copy
    merged = table_of(X, y[rows]).merged()
    assert merged.rows.tolist() == [*range(20), 23]
    assert merged.weights[[3, 5, 7]].tolist() == [3, 2, 1]


def test_rows_that_are_equal_by_chance_or_merely_similar_stay_apart(rng):
    bits = rng.integers(0, 2, (2000, 6))
    assert table_of(bits, bits[:, 0] ^ bits[:, 1]).originals is None
    along = rng.random(500)
    assert table_of(along[:, None] + 0.001 * rng.normal(size=(500, 40)), along > 0.5).originals is None
