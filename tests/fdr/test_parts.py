import numpy as np
import pytest
from scipy import stats

from gradselect._fdr.features import normal_scores
from gradselect._fdr.relevant import permutation_pvalues
from gradselect._fdr.stepwise import poisson_deviance


def test_normal_scores_are_scipy_s_with_ties_and_gaps(rng):
    values = rng.integers(20, size=(3, 200)) * 1.0
    for gaps in (np.zeros(values.shape, dtype=bool), rng.random(values.shape) < 0.2):
        ranks = stats.rankdata(known := np.where(gaps, np.nan, values), axis=1, nan_policy="omit")
        expected = np.nan_to_num(stats.norm.ppf(ranks / ((~gaps).sum(axis=1, keepdims=True) + 1)))
        np.testing.assert_allclose(normal_scores(known), expected, atol=1e-6)


def test_chances_follow_the_shuffles_and_beyond_them_err_on_the_safe_side(rng):
    shuffled, observed = rng.chisquare(1, 20_000) / 2, np.array([0.5, 2, 4, 15, 30])
    found, exact = permutation_pvalues(observed, shuffled), stats.chi2.sf(2 * observed, 1)
    np.testing.assert_allclose(found[:3], exact[:3], rtol=0.25)
    assert (exact[3:] < found[3:]).all()
    assert found[4] < found[3] < 1e-5


@pytest.mark.parametrize(("mean", "count"), [(0.3, 5), (2, 11), (50, 80)])
def test_a_rare_count_s_z_score_is_cut_to_what_its_exact_chance_is_worth(mean, count):
    chance = stats.chi2.sf(poisson_deviance((count - mean) ** 2 / mean, 1 / mean), 1)
    assert 0.3 < chance / stats.poisson.sf(count - 1, mean) < 3
