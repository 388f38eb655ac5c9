"""Under find="necessary", the stated rate holds where columns stand in for each other."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

from gradselect import GradientFeatureSelectorFDR
from gradselect._fdr.gibbs import SparseRegression, sample_models
from gradselect._fdr.necessary import credible_sets
from gradselect._fdr.posterior import Posterior


def necessary_sets(X, y, fdr=0.1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = GradientFeatureSelectorFDR(fdr, find="necessary", random_state=0).fit(X, y)
    return [set(columns.tolist()) for columns in fitted.discoveries_]


def descriptors(rng):
    """Return 80 columns that each mix a few of 12 causes, and a target that is linear in the first six."""
    loadings = rng.normal(size=(12, 80)) * (rng.random((12, 80)) < 0.25)
    loadings[rng.integers(12, size=80), np.arange(80)] += 1
    X = rng.normal(size=(300, 12)) @ (loadings / np.linalg.norm(loadings, axis=0)) + 0.2 * rng.normal(size=(300, 80))
    return X, X[:, :6] @ [1, -1, 1, -1, 1, -1] + 1.5 * rng.normal(size=300)


@pytest.mark.slow
def test_the_rate_holds_among_strongly_collinear_columns(rng):
    """Trying one column at a time in a term's place gives a false share of over 0.4 here."""
    false_shares = []
    n_true = []
    for _ in range(12):
        are_false = [min(columns) >= 6 for columns in necessary_sets(*descriptors(rng))]
        false_shares.append(np.mean(are_false or [0]))
        n_true.append(are_false.count(False))
    assert np.mean(false_shares) <= 0.15
    assert np.mean(n_true) >= 1.5


@pytest.mark.slow
def test_every_copy_of_a_true_column_is_in_its_set(rng):
    X = rng.normal(size=(400, 50))
    X[:, 10:] = X[:, :1]
    found = necessary_sets(X, X[:, 0] + X[:, 1] + rng.normal(size=400), fdr=0.02)
    assert sorted(found, key=len) == [{1}, {0, *range(10, 50)}]


@pytest.mark.slow
def test_what_a_strong_curve_leaves_is_not_credited_to_correlated_columns(rng):
    X = rng.normal(size=(60_000, 12))
    X[:, 1:] = X[:, :1] + 0.3 * X[:, 1:]
    assert necessary_sets(X, np.exp(X[:, 0]) + rng.normal(size=60_000), fdr=0.02) == [{0}]


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_the_sampler_agrees_with_a_sum_over_all_models(rng, n_outputs):
    X = rng.normal(size=(60, 7))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.5 * X[:, 2]
    X[:, 3] = X[:, 0] + 0.4 * X[:, 3]
    Y = 0.6 * (X[:, :1] + X[:, 1:2]) + rng.normal(size=(60, n_outputs))
    X /= np.linalg.norm(X, axis=0)
    Y /= np.linalg.norm(Y, axis=0)
    kinds = np.array([0, 0, 0, 0, 1, 1, 1])
    owners = np.array([0, 1, 2, 3, 0, 1, 4])
    problem = SparseRegression(X.T @ X, X.T @ Y, 60, 20.0, kinds, np.full(7, -2.0), owners, log_bonus=1.0)

    models = np.array(list(itertools.product([False, True], repeat=7)))
    log_chances = []
    for used in models:
        covariance = np.eye(60) + 20 * X[:, used] @ X[:, used].T
        misfit = np.trace(Y.T @ np.linalg.solve(covariance, Y))
        likelihood = -n_outputs / 2 * (np.linalg.slogdet(covariance)[1] + 60 * np.log(misfit))
        of_kinds = sum(np.log(np.arange(1, count + 1)).sum() for count in np.bincount(kinds[used]))
        log_chances.append(likelihood + of_kinds - 2.0 * used.sum() + used.sum() - len(set(owners[used])))
    chances = np.exp(log_chances - np.max(log_chances))

    sampled = sample_models(problem, np.array([2]), seed=0).mean(axis=0)
    np.testing.assert_allclose(sampled, chances @ models / chances.sum(), atol=0.07)


def test_a_set_covers_a_rival_in_which_two_columns_stand_in_for_one():
    uses = np.array([[1, 0, 0, 1]] * 70 + [[0, 1, 1, 1]] * 30, dtype=bool)
    correlations = {0: {0: 1.0, 1: 0.5, 2: 0.5, 3: 0.0}}
    found = credible_sets(Posterior(np.arange(4), uses), correlations, max_error=0.1, mean_error=0.05)[0]
    assert found.gates.tolist() in ([0, 1], [0, 2])
    assert (found.error, found.certainty) == (0, 0.7)


def test_categories_that_nearly_agree_are_one_discovery(rng):
    levels = rng.integers(6, size=(3, 800))
    levels[1] = np.where(np.arange(800) == 0, levels[2], levels[0])
    frame = pd.DataFrame(levels.T).add_prefix("x").astype("category")
    assert necessary_sets(frame, levels[0] % 2 + rng.normal(size=800), fdr=0.01) == [{0, 1}]
