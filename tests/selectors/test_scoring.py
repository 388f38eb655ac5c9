"""Metrics suit the target, and the default model sees what scikit-learn's trees see."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, evaluate
from gradselect._dataset.validation import RawData
from gradselect._evaluation.models import binned
from gradselect._selectors.scoring import class_auc, concordance, fit_and_score, make_scorers
from gradselect.tuning import LocalReporter, run_trial
from tests.dataset.test_smote import smote
from tests.helpers import censored


def held_out(model, X, y, scoring, n_train=300):
    everything = RawData(X, y)
    train = everything.take(np.arange(n_train))
    test = everything.take(np.arange(n_train, len(y)))
    return fit_and_score(model, train, test, make_scorers(model, scoring, everything))["score"]


@pytest.fixture
def rare(rng):
    """2% positives, which the first two columns decide."""
    X = rng.normal(size=(3000, 6))
    risk = X[:, 0] + X[:, 1] + rng.normal(size=3000)
    return X, risk > np.quantile(risk, 0.98)


@pytest.mark.parametrize("model", [None, LogisticRegression(), RidgeClassifier()])
def test_the_default_metric_sees_the_loss_of_a_rare_class(rare, model):
    found = evaluate(GradientFeatureSelector(2, keep=[4, 5], random_state=0), *rare, estimator=model, rivals=[])
    assert "worse by" in found.verdicts["all"]
    assert "AUC" in found.verdicts["all"]


def test_the_cv_selector_and_a_trial_see_it_too(rare):
    search = GradientFeatureSelectorCV(LogisticRegression(C=0.01), counts=[1, 2], cv=3).fit(*rare)
    assert search.n_features_ == 2
    assert "AUC" in search.notes_[-1]
    score = run_trial(LogisticRegression(C=0.01), *rare, cv=3, reporter=LocalReporter({"n_features": 2}))
    assert score == pytest.approx(search.cv_results_["mean_test_score"][1])


def test_the_auc_of_several_classes_is_scikit_learn_s(planted, rng):
    X, y = planted
    labels = np.digitize(y, [-3, 1]).astype(str)
    weights = rng.random(400)
    model = LogisticRegression().fit(X, labels)
    expected = get_scorer("roc_auc_ovr")(model, X, labels, sample_weight=weights)
    assert class_auc(model, X, labels, weights) == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["f1", "precision", "average_precision", "neg_brier_score", "neg_log_loss"])
@pytest.mark.parametrize(("negative", "positive"), [("no", "yes"), ("unknown", "Positive")])
def test_words_score_as_zero_and_one(planted, scoring, negative, positive):
    X, y = planted
    expected = get_scorer(scoring)(LogisticRegression().fit(X[:300], y[:300] > 1), X[300:], y[300:] > 1)
    words = np.where(y > 1, positive, negative).astype(object)
    assert held_out(LogisticRegression(), X, words, scoring) == pytest.approx(expected, rel=1e-3)


def test_a_metric_that_doesn_t_suit_the_classes_says_what_to_pass(planted):
    X, y = planted
    with pytest.raises(ValueError, match=r"make_scorer\(f1_score, pos_label='dog'\)"):
        evaluate(GradientFeatureSelector(2), X, np.where(y > 0, "cat", "dog"), scoring="f1")
    with pytest.raises(ValueError, match="scoring='f1_macro'"):
        run_trial(LogisticRegression(), X, np.digitize(y, [-1, 1]), scoring="f1")


@pytest.mark.parametrize("rows", [[0, 1], [398, 399]], ids=["only in training", "only in the test"])
def test_log_loss_takes_a_class_that_a_fold_lacks(planted, rows):
    X, y = planted
    labels = np.where(y > 0, "a", "c")
    labels[rows] = "b"
    model = LogisticRegression()
    score = held_out(model, X, labels, "neg_log_loss")
    probabilities = pd.DataFrame(model.predict_proba(X[300:]), columns=model.classes_)
    padded = probabilities.reindex(columns=list("abc"), fill_value=0.0)
    assert score == pytest.approx(-log_loss(labels[300:], padded, labels=list("abc")))
    assert held_out(model, X, labels, "roc_auc_ovr") > 0.6


@pytest.mark.slow
def test_evaluate_takes_words_and_a_class_of_two_rows(planted):
    X, y = planted
    words = np.where(y > 0, "yes", "no").astype(object)
    selector = GradientFeatureSelector(3, random_state=0)
    assert evaluate(selector, X, words, scoring="f1", cv=2).summary()["score"].min() > 0.75
    words[:2] = "maybe"
    assert evaluate(selector, X, words, scoring="neg_log_loss", cv=3, rivals=[]).summary()["score"].min() > -0.7


@pytest.mark.slow
def test_the_metric_tells_whether_whole_numbers_are_classes(planted):
    X, y = planted
    labels = np.digitize(y, [-1, 1.5])
    labels[:2] = 3
    selector = GradientFeatureSelector(3, random_state=0)
    assert evaluate(selector, X, labels, scoring="neg_log_loss", cv=3, rivals=[]).summary()["score"].min() > -0.9
    assert evaluate(selector, X, labels, scoring="roc_auc", cv=3, rivals=[]).summary()["score"].min() > 0.7


def test_several_rare_labels_get_their_mean_auc(planted):
    X, y = planted
    labels = np.column_stack([y > 2, y < -2]).astype(int)
    model = OneVsRestClassifier(LogisticRegression())
    score = held_out(model, X, labels, None)
    assert score == pytest.approx(get_scorer("roc_auc")(model, X[300:], labels[300:]))


def test_rows_that_smote_made_earn_nothing(rng):
    X, y = smote(rng, rng.normal(size=(400, 20)), np.arange(400) < 50, 300)
    search = GradientFeatureSelectorCV(KNeighborsClassifier(), counts=[10], cv=3).fit(X, y)
    assert search.cv_results_["mean_test_score"][0] < 0.65


def test_a_trial_refuses_several_metrics(planted):
    with pytest.raises(ValueError, match="one metric"):
        run_trial(Ridge(), *planted, scoring=["r2", "neg_max_error"])


@pytest.mark.parametrize("kind", ["rarely above 0", "rarely not 0", "many levels"])
def test_the_default_model_is_as_good_as_scikit_learn_s_trees(rng, kind):
    n_rows = 8000 if kind == "many levels" else 20_000
    if kind == "many levels":
        levels = rng.integers(250, size=n_rows)
        column = pd.Categorical([f"shop {level}" for level in levels])
        effect = rng.normal(size=250)[levels]
    else:
        amounts = rng.lognormal(size=n_rows) if kind == "rarely above 0" else rng.normal(size=n_rows)
        column = np.where(rng.random(n_rows) < 0.005, amounts, 0)
        effect = 10 * (column != 0)
    frame = pd.DataFrame({"cause": column, "other": rng.normal(size=n_rows)})
    y = effect + 0.5 * rng.normal(size=n_rows)
    cv = [next(KFold(4).split(frame))]
    expected = cross_val_score(HistGradientBoostingRegressor(random_state=0), frame, y, cv=cv).mean()
    found = evaluate(GradientFeatureSelector(1, random_state=0), frame, y, cv=cv, rivals=[])
    assert found.summary()["score"]["all"] > expected - 0.03


def test_the_default_model_sees_more_levels_than_the_trees_tell_apart(rng):
    levels = rng.integers(800, size=8000)
    frame = pd.DataFrame({"shop": pd.Categorical(levels), "other": rng.normal(size=8000)})
    y = rng.normal(size=800)[levels] + 0.5 * rng.normal(size=8000)  # the levels hold 80% of the variance
    found = evaluate(GradientFeatureSelector(1, random_state=0), frame, y, cv=2, groups=False)
    assert found.summary()["score"].min() > 0.65


def test_a_frequent_value_has_a_bin_of_its_own_and_the_bins_stay_few(rng):
    column = np.where(rng.random(50_000) < 0.995, 0, rng.normal(size=50_000))
    lumpy = np.where(rng.random(50_000) < 0.9, rng.integers(100, size=50_000), 100 * rng.random(50_000))
    values = np.column_stack([column, lumpy])
    bins, _ = binned(values, values[:1], np.zeros(2, dtype=bool))
    assert np.array_equal(bins[:, 0] == bins[column == 0, 0][0], column == 0)
    assert bins.max() < 255


def test_the_weighted_concordance_is_that_of_a_loop_over_pairs(rng):
    times = rng.integers(30, size=150)
    events = rng.random(150) < 0.6
    risks = rng.integers(20, size=150) - times // 3
    weights = rng.random(150)
    right = 0.0
    total = 0.0
    for first in np.flatnonzero(events):
        for second in range(150):
            if times[second] > times[first] or (times[second] == times[first] and not events[second]):
                total += weights[first] * weights[second]
                right += weights[first] * weights[second] * (np.sign(risks[first] - risks[second]) + 1) / 2
    assert concordance(times, events, risks, weights) == pytest.approx(right / total)


def test_a_survival_model_scores_as_by_its_own_method(rng):
    X, y = censored(rng)
    model = CoxPHSurvivalAnalysis(1.0)
    assert held_out(model, X, y, None) == pytest.approx(model.score(X[300:], y[300:]))
