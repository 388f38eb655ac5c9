"""The measures of correlation, against pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gradselect._preprocessing.correlation import RankedColumns
from gradselect._utils.processes import SINGLE_PROCESS
from tests.helpers import encoded_of


def correlations(frame, rng, columns=None):
    columns = np.arange(frame.shape[1]) if columns is None else np.array(columns)
    ranked = RankedColumns.of(encoded_of(frame, rng.normal(size=len(frame))), columns, SINGLE_PROCESS)
    return ranked.correlations(ranked)


@pytest.mark.parametrize(("missing_share", "tolerance"), [(0, 1e-4), (0.3, 0.005)])
def test_numbers_have_spearman_s_correlation_in_their_shared_rows(rng, missing_share, tolerance):
    X = np.exp(rng.normal(size=(2000, 4)) + rng.normal(size=(2000, 1)))
    frame = pd.DataFrame(np.column_stack([X, 1 / X[:, 0], X[:, 1].round()]))
    frame = frame.mask(rng.random(frame.shape) < missing_share)
    order = [4, 0, 5, 2, 1, 3]
    expected = frame[order].corr("spearman").abs()
    np.testing.assert_allclose(correlations(frame, rng, order), expected, atol=tolerance)


def test_categories_have_cramer_s_v_and_the_correlation_ratio(rng):
    x = rng.normal(size=3000)
    first = np.array(list("abcd"))[np.digitize(x + rng.normal(size=3000), [-1, 0, 1])]
    second = np.array(list("pqr"))[np.digitize(np.abs(x), [0.5, 1])]
    found = correlations(pd.DataFrame({"first": first, "x": x, "second": second}), rng)
    ranks = pd.Series(stats.rankdata(x))
    assert found[0, 2] == pytest.approx(stats.contingency.association(pd.crosstab(first, second)), abs=1e-4)
    assert found[0, 1] == pytest.approx(ranks.groupby(first).transform("mean").std() / ranks.std(), abs=1e-4)
    np.testing.assert_allclose(found.diagonal(), 1, atol=1e-4)
