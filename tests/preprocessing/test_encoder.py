import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from gradselect._preprocessing import encoded
from gradselect._preprocessing.encoder import EFFECT
from tests.helpers import encoded_of


@pytest.mark.parametrize("shape", [(30, 4), (700, 1500), (9000, 40)])
def test_encoded_columns_have_zero_mean_and_unit_variance_under_the_weights(rng, shape):
    X, weights = 1e9 + rng.exponential(size=shape), rng.random(shape[0])
    Z = encoded_of(X, rng.normal(size=len(X)), weights).read_inputs(np.arange(shape[1])).numpy()
    np.testing.assert_allclose(np.average(Z, axis=0, weights=weights), 0, atol=1e-5)
    np.testing.assert_allclose(np.average(Z**2, axis=0, weights=weights), 1, rtol=1e-4)


def test_the_moments_equal_scipy_s(rng):
    X = rng.uniform(size=(500, 3)) ** 2
    encoder = encoded_of(X, rng.normal(size=500)).encoder
    np.testing.assert_allclose([encoder.skew, encoder.kurtosis], [stats.skew(X), stats.kurtosis(X, fisher=False)])


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sparse.csr_matrix])
@pytest.mark.parametrize("most_held", [0, 10**6])
def test_held_or_not_a_table_gives_the_same_values_and_products(rng, monkeypatch, convert, most_held):
    monkeypatch.setattr(encoded, "MAX_CACHED_VALUES", most_held)
    X, terms = rng.poisson(0.5, (200, 9)).clip(0, 2) * 1.0, rng.normal(size=(3, 100))
    rows, Z = encoded_of(convert(X), rng.normal(size=200)).take(np.arange(0, 200, 2)), stats.zscore(X)[::2]
    Z = np.c_[Z, np.ones(len(Z))]
    np.testing.assert_allclose(rows.products(terms), [terms @ Z, terms @ Z**2], atol=1e-4)
    np.testing.assert_allclose(
        rows.with_cache(np.array([1, 4, 7])).read_inputs(np.array([1, 7])), Z[:, [1, 7]], atol=1e-5
    )


@pytest.mark.parametrize("placeholder", [-9999, 999])
def test_a_placeholder_is_read_as_missing_but_a_two_valued_column_is_left_alone(rng, placeholder):
    X, y = rng.normal(size=(300, 3)), rng.normal(size=300)
    X[:, 1], X[:, 2], gaps = X[:, 1] > 1, 5000 * (X[:, 2] > 1), (rng.random((300, 3)) < 0.6) & [True, True, False]
    marked, missing = (encoded_of(np.where(gaps, value, X), y) for value in (placeholder, np.nan))
    assert marked.encoder.input_columns.tolist() == [0, 0, 1, 1, 2]
    np.testing.assert_allclose(marked.read_inputs(np.arange(5)), missing.read_inputs(np.arange(5)), atol=1e-5)


def test_a_level_s_effect_holds_the_targets_of_other_rows_but_not_the_row_s_own(rng):
    """With the row's own target among five, the effect would correlate by 0.45 even with pure noise."""
    shop = rng.permutation(np.arange(2000) % 400)

    def correlation_with_effect(y):
        rows = encoded_of(pd.DataFrame({"shop": pd.Categorical(shop), "other": rng.normal(size=2000)}), y)
        effect = rows.read_inputs(np.flatnonzero(rows.encoder.input_kinds == EFFECT))
        return np.corrcoef(effect[:, 0].numpy(), y)[0, 1]

    noise = rng.normal(size=2000)
    assert abs(correlation_with_effect(noise)) < 0.15
    assert correlation_with_effect(2 * rng.normal(size=400)[shop] + noise) > 0.7
