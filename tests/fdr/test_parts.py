import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from gradselect._fdr.features import ProductSearch, normal_scores
from gradselect._fdr.findings import Finding, merge_relevant
from gradselect._fdr.relevant import _pair_tests, permutation_pvalues
from gradselect._fdr.stepwise import poisson_deviance
from gradselect._fdr.study import StudyDesign
from gradselect._preprocessing.roles import Roles
from tests.helpers import encoded_of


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


def test_each_reading_s_pvalue_is_divided_by_its_share_of_the_rate():
    def findings(*pvalues):
        return [Finding(np.array([gate]), pvalue, "rising") for gate, pvalue in enumerate(pvalues)]

    merged = merge_relevant([(findings(0.008, 0.4, 0.9), 0.8), (findings(0.004, 0.01, 0.5), 0.2)])
    np.testing.assert_allclose([finding.pvalue for finding in merged], [0.01, 0.05, 1])
    np.testing.assert_allclose([finding.qvalue for finding in merged], stats.false_discovery_control([0.01, 0.05, 1]))


def study_of(X, y):
    gates = np.arange(X.shape[1])
    return StudyDesign(encoded_of(X, y), Roles(gates, kept=gates[:0]), np.zeros(len(gates), dtype=bool), order=gates)


def test_the_pvalue_of_a_column_s_best_product_allows_for_all_its_possible_partners(rng):
    """Uncorrected, about 45 of these 60 columns would have a product that is significant at 5%."""
    X = rng.normal(size=(500, 60))
    tests = _pair_tests(study_of(X, 0.5 * X[:, 0] * X[:, 1] + rng.normal(size=500)))
    significant = {gate for gate, test in tests.items() if test.pvalue < 0.05}
    assert {0, 1} <= significant
    assert len(significant) <= 12


@pytest.mark.parametrize("gates", [None, [0, 0, 1, 2, 3, 4]])
def test_the_search_for_products_agrees_with_a_loop_over_all_pairs(rng, gates):
    X = rng.normal(size=(300, 6))
    residuals = rng.normal(size=(2, 300)) + X[:, 0] * X[:, 1] + X[:, 2] ** 2 - 1

    def explained(pair):
        product = X[:, pair[0]] * X[:, pair[1]]
        return np.square(residuals @ product).sum() / (product @ product)

    pairs = itertools.combinations_with_replacement(range(6), 2)
    allowed = [(first, second) for first, second in pairs if gates is None or gates[first] != gates[second]]
    search = ProductSearch(study_of(X, residuals[0]), torch.from_numpy(X.T).float(), gates)
    assert search.best_pairs(torch.from_numpy(residuals).float(), 5) == sorted(allowed, key=explained, reverse=True)[:5]
