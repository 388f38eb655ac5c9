"""A count that would end between two columns which only act together keeps a useful column instead."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from tests.helpers import fit, kept


def with_pair(rng, kind):
    """Columns 0 and 1 act alone. Columns 3 and 4 act more strongly, but only as a product or as a small difference."""
    X = rng.normal(size=(2000, 8))
    if kind == "product":
        joint = X[:, 3] * X[:, 4]
    else:
        joint = X[:, 4].copy()
        X[:, 4] = X[:, 3] + 0.05 * joint
    return X, X[:, 0] + 0.7 * X[:, 1] + 2 * joint + rng.normal(size=2000)


@pytest.mark.parametrize("kind", ["product", "difference"])
@pytest.mark.parametrize("arguments", [{}, {"current": [0]}, {"current": [3]}])
def test_one_column_is_not_half_of_a_pair(rng, kind, arguments):
    X, y = with_pair(rng, kind)
    selector = fit(X, y, 1, **arguments)
    assert kept(selector) == [0]
    assert selector.losses_[0] == pytest.approx(LinearRegression().fit(X[:, :1], y).score(X[:, :1], y), abs=0.01)
    assert sorted(selector.ranking_) == list(range(1, 9))


def test_the_columns_in_keep_stay_and_a_pair_that_fits_is_kept(rng):
    X, y = with_pair(rng, "product")
    assert kept(fit(X, y, 2, keep=[5])) == [0, 5]
    assert kept(fit(X, y, 2)) == [3, 4]
    assert kept(fit(X, y, 2, keep=[3])) == [3, 4]
    assert np.isin([3, 4, 0], kept(fit(X, y, 3))).all()
