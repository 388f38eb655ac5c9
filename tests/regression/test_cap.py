"""max_correlation holds for any count or budget, and is part of the search."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import RidgeClassifier

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, Privacy
from gradselect.exceptions import GradSelectWarning
from tests.helpers import fit, kept


def highest(X, support):
    correlations = pd.DataFrame(X).loc[:, support].corr("spearman").abs().to_numpy()
    return np.triu(correlations, 1).max(initial=0)


@pytest.mark.parametrize("cap", [0.3, 0.7, 0.9])
@pytest.mark.parametrize("model", ["auto", "linear"])
def test_no_two_kept_columns_exceed_it_for_any_count_also_after_loading(cap, model, tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    fit(X, y, "auto", max_correlation=cap, model=model).save(tmp_path / "s")
    selector = gradselect.load(tmp_path / "s")
    assert highest(X, selector.support_) <= cap
    with pytest.warns(GradSelectWarning, match="within max_correlation of each other"):
        selector.set_n_features(30)
    assert highest(X, selector.support_) <= cap
    others = np.flatnonzero(~selector.support_)
    assert all(highest(X, selector.support_ | (np.arange(30) == column)) > cap for column in others)


def test_a_share_of_one_keeps_all_that_it_allows_without_a_warning():
    selector = fit(*load_breast_cancer(return_X_y=True), 1.0, max_correlation=0.5)
    allowed = kept(selector)
    assert 2 < len(allowed) < 10
    assert kept(selector.set_n_features(2).set_n_features(1.0)) == allowed


def test_the_cv_selector_tries_only_the_counts_that_it_allows():
    X, y = load_breast_cancer(return_X_y=True)
    capped = GradientFeatureSelector(max_correlation=0.5)
    search = GradientFeatureSelectorCV(RidgeClassifier(), selector=capped, cv=3, random_state=0).fit(X, y)
    n_allowed = fit(X, y, 1.0, max_correlation=0.5).n_features_
    assert search.cv_results_["n_features"].max() == n_allowed < 10
    assert highest(X, search.support_) <= 0.5


def test_it_holds_for_any_budget(rng):
    X, y = load_breast_cancer(return_X_y=True)
    selector = fit(X, y, 30, max_correlation=0.6, costs=rng.uniform(1, 5, 30), budget=6)
    for budget in (3, 10, 1000):
        assert highest(X, selector.set_budget(budget).support_) <= 0.6


def test_it_holds_to_within_0_02_on_a_tall_table_with_gaps_and_a_rare_class(rng):
    X = np.exp(rng.normal(size=(30_000, 30)) * np.linspace(0.5, 1.5, 30) + rng.normal(size=(30_000, 1)))
    y = np.log(X).sum(axis=1) + 10 * rng.normal(size=30_000) > 70
    X[rng.random(X.shape) < 0.1] = np.nan
    assert highest(X, fit(X, y, "auto", max_correlation=0.5).support_) <= 0.52


def test_a_column_that_a_barred_one_covered_takes_its_place(rng):
    first, second, third = rng.normal(size=(3, 3000))
    blend = 0.8 * first + 0.6 * second  # it brings all of the second cause, but goes with the first
    noisy_second = second + 0.5 * rng.normal(size=3000)
    X = np.column_stack([first, blend, noisy_second, third, rng.normal(size=(3000, 10))])
    y = -3 * first + 1.5 * second + 0.4 * third + rng.normal(size=3000)
    assert kept(fit(X, y, 2)) == [0, 1]
    assert kept(fit(X, y, 2, max_correlation=0.7)) == [0, 2]


def test_kept_columns_are_exempt_among_themselves_and_so_are_those_of_a_group(rng):
    X = rng.normal(size=(1000, 3)).repeat(3, axis=1) + 0.3 * rng.normal(size=(1000, 9))
    selector = fit(X, X.sum(axis=1), "auto", max_correlation=0.5, keep=[0, 1], feature_groups=[[3, 4]])
    assert selector.support_[:6].tolist() == [True, True, False, True, True, False]
    assert selector.support_[6:].sum() == 1


def test_a_category_conflicts_with_the_number_that_it_was_cut_from(rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["age", "a", "b"])
    frame["band"] = pd.qcut(frame.age, 4, labels=list("pqrs"))
    y = frame.age + 2 * (frame.band == "q") + frame.a + rng.normal(size=2000)
    assert kept(fit(frame, y, "auto")) == [0, 1, 3]
    assert kept(fit(frame, y, "auto", max_correlation=0.8)) == [1, 3]


def test_it_holds_beyond_the_candidates_of_a_wide_table(rng):
    X = rng.normal(size=(150, 400)).repeat(3, axis=1) + 0.4 * rng.normal(size=(150, 1200))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        selector = fit(X, X[:, 0] + X[:, 30] + rng.normal(size=150), 200, max_correlation=0.6)
    assert selector.n_features_ == 200
    assert highest(X, selector.support_) <= 0.6


@pytest.mark.parametrize("value", [0, 1.5, -0.5, "high", True, np.nan])
def test_a_bad_value_is_refused(planted, value):
    with pytest.raises(ValueError, match="max_correlation must be"):
        fit(*planted, max_correlation=value)


@pytest.mark.parametrize("argument", [{"max_correlation": 0.5}, {"current": [0]}])
def test_privacy_refuses_what_needs_exact_figures(planted, argument):
    with pytest.raises(ValueError, match=f"Privacy can't cover {next(iter(argument))}"):
        fit(*planted, privacy=Privacy(1, 1e-6, bounds=(-4, 4), target_bounds=(-9, 9)), **argument)
