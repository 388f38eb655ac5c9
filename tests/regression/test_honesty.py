"""The count and the losses say what new rows would show, of the target as the user has it."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept
from tests.regression.tables import seeds


@pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")
def test_three_true_columns_in_few_rows_give_a_handful():
    counts = []
    for rng in seeds(15):
        X = rng.normal(size=(60, 500))
        counts.append(fit(X, X[:, :3].sum(axis=1) + rng.normal(size=60), "auto").n_features_)
    assert max(counts) <= 8
    assert np.median(counts) >= 3


def test_wide_noise_keeps_one_column_and_warns(recwarn):
    counts = [fit(rng.normal(size=(100, 1000)), rng.normal(size=100), "auto").n_features_ for rng in seeds(15)]
    assert max(counts) <= 3
    assert sum(warning.category is NoSignalWarning for warning in recwarn) >= 13


@pytest.mark.parametrize("n_true", [0, 3])
def test_noise_columns_get_no_losses_to_speak_of(n_true):
    totals = []
    for rng in seeds(5):
        X = rng.normal(size=(200, 2000))
        totals.append(np.nansum(fit(X, X[:, :n_true].sum(axis=1) + rng.normal(size=200)).losses_[n_true:]))
    assert np.mean(totals) < 0.03


@pytest.mark.parametrize("load", [load_diabetes, load_breast_cancer])
@pytest.mark.parametrize("n_noise", [0, 2000])
def test_the_losses_add_up_to_what_a_refit_explains_of_new_rows(rng, load, n_noise):
    X, y = load(return_X_y=True)
    X = np.hstack([scale(X), rng.normal(size=(len(X), n_noise))])
    promised, shown = [], []
    for train, test in KFold(3, shuffle=True, random_state=0).split(X):
        selector = fit(X[train], y[train], 5)
        promised.append(selector.losses_[selector.support_].sum())
        small = selector.transform(X)
        if load is load_diabetes:
            predictions = RidgeCV().fit(small[train], y[train]).predict(small[test])
        else:
            predictions = LogisticRegression().fit(small[train], y[train]).predict_proba(small[test])[:, 1]
        shown.append(r2_score(y[test], predictions))
    assert np.mean(promised) == pytest.approx(np.mean(shown), abs=0.06)


@pytest.mark.parametrize("cause", ["flag", "threshold", "risk"])
def test_a_rare_large_cost_ranks_its_cause_first_with_its_share_of_the_real_variance(rng, cause):
    X = rng.normal(size=(5000, 20))
    is_exposed = X[:, 0] > (1.28 if cause == "risk" else 2.05)
    is_hit = is_exposed & (rng.random(5000) < (0.2 if cause == "risk" else 1))
    if cause == "flag":
        X[:, 0] = is_exposed
    y = 10 + X[:, 1] + rng.normal(size=5000) + is_hit * rng.gamma(1.6, 25, size=5000)
    selector = fit(X, y, "auto")
    assert best_first(selector)[:2] == [0, 1]
    assert selector.losses_[0] == pytest.approx(np.corrcoef(is_exposed, y)[0, 1] ** 2, rel=0.2)
    assert selector.losses_[1] == pytest.approx(1 / y.var(), abs=0.015)
    assert selector.n_features_ <= 3


def test_a_rare_class_s_losses_are_shares_of_its_own_variance(rng):
    X = rng.normal(size=(20_000, 10))
    X[:, 0] = rng.random(20_000) < 0.1
    y = rng.random(20_000) < 0.005 + 0.15 * X[:, 0]
    assert fit(X, y).losses_[0] == pytest.approx(np.corrcoef(X[:, 0], y)[0, 1] ** 2, rel=0.05)


@pytest.mark.parametrize("subject_noise", [0, 0.5])
def test_a_column_that_is_constant_within_subjects_counts_as_it_would_on_new_ones(rng, subject_noise):
    groups = np.arange(3000) // 30
    X = rng.normal(size=(3000, 30))
    X[:, [0, *range(20, 30)]] = rng.normal(size=(100, 11))[groups]
    y = X[:, :3] @ [1.1, 0.6, 0.5] + subject_noise * rng.normal(size=100)[groups] + 0.6 * rng.normal(size=3000)
    selector = fit(X, y, "auto", groups=groups)
    assert (best_first(selector)[:3], selector.n_features_) == ([0, 1, 2], 3)
    assert selector.losses_[0] == pytest.approx(1.21 * X[:, 0].var() / y.var(), abs=0.08)


def test_subject_noise_is_not_kept_when_little_is_left_within_subjects():
    for rng in seeds(4):
        groups = np.arange(1000) % 50
        X = rng.normal(size=(1000, 50))
        X[:, 25:] = rng.normal(size=(50, 25))[groups]
        y = X[:, :5].sum(axis=1) + 3 * rng.normal(size=50)[groups] + 0.3 * rng.normal(size=1000)
        assert kept(fit(X, y, "auto", groups=groups)) == [0, 1, 2, 3, 4]


def test_a_faint_effect_on_each_of_many_classes_is_significant(rng):
    y = np.arange(6000) % 300
    X = rng.normal(size=(6000, 30))
    X[:, :3] += 0.5 * rng.normal(size=(300, 3))[y]
    selector = fit(X, y, "auto", task="classification")
    assert sorted(best_first(selector)[:3]) == [0, 1, 2]
    assert 3 <= selector.n_features_ <= 4


def test_a_large_feature_group_gets_the_credit_for_all_its_columns(rng):
    X = rng.normal(size=(3000, 330))
    y = (0.57 / 300) ** 0.5 * X[:, :300].sum(axis=1) + 0.4**0.5 * X[:, 300] + 0.03**0.5 * rng.normal(size=3000)
    selector = fit(X, y, "auto", feature_groups=[list(range(300))])
    assert selector.ranking_[[0, 300]].tolist() == [1, 301]
    assert selector.losses_[[0, 300]] == pytest.approx([0.57, 0.4], abs=0.05)


@pytest.mark.parametrize("n_rows", [300, 3000])
def test_a_strong_column_s_rounded_copy_takes_no_true_column_s_place(n_rows):
    for rng in seeds(4):
        X = rng.normal(size=(n_rows, 20))
        X[:, 0] = 170 + 10 * X[:, 0]
        X[:, 1] = (X[:, 0] / 2.54).round()
        y = 0.5 * X[:, 0] + X[:, 2:6] @ [1, 0.8, 0.6, 0.5] + rng.normal(size=n_rows)
        assert kept(fit(X, y, "auto")) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("n_columns", [40, 400])
def test_columns_that_change_only_the_spread_rank_above_noise(n_columns):
    for rng in seeds(3):
        X = rng.normal(size=(1500, n_columns))
        y = X[:, 2:5].sum(axis=1) + np.exp(0.4 * X[:, :2].sum(axis=1)) * rng.normal(size=1500)
        assert kept(fit(X, y, 5)) == [0, 1, 2, 3, 4]


def test_many_noisy_views_of_one_cause_are_kept_although_few_rows_prove_only_the_first(rng):
    cause = rng.normal(size=80)
    X = rng.normal(size=(80, 2000))
    X[:, :100] += cause[:, None]
    selector = fit(X, cause + rng.normal(size=80) > 0, "auto")
    assert selector.support_[:100].sum() >= 15


@pytest.mark.parametrize("n_rows", [300, 1500])
def test_many_clear_views_of_one_cause_bring_hardly_any_noise_along(rng, n_rows):
    n_noise_columns = []
    for _ in range(3):
        cause = rng.normal(size=n_rows)
        X = rng.normal(size=(n_rows, 1000))
        X[:, :30] += cause[:, None]
        n_noise_columns.append(fit(X, cause + rng.normal(size=n_rows), "auto").support_[30:].sum())
    assert np.median(n_noise_columns) <= 4  # a false discovery rate of 0.1 allows for about 3


def test_on_a_tall_table_the_seed_changes_neither_the_order_of_stand_ins_nor_the_count(rng):
    X = rng.normal(size=(8000, 8)).repeat(5, axis=1) + 0.3 * rng.normal(size=(8000, 40))
    y = X[:, :30].sum(axis=1) + 8 * rng.normal(size=8000)
    first, second = (fit(X, y, "auto", random_state=seed) for seed in (1, None))
    assert best_first(first)[:20] == best_first(second)[:20]
    assert first.n_features_ == second.n_features_
