import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFdr, SelectFromModel, SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RANSACRegressor, Ridge
from sklearn.metrics import f1_score, log_loss, make_scorer, r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR, evaluate, plot
from gradselect._evaluation import choices
from gradselect._evaluation.models import FoldScorer
from gradselect.exceptions import GradSelectWarning, NoSignalWarning
from tests.helpers import censored

FOLDS = KFold(4, shuffle=True, random_state=0)


def chooser(count=3, **arguments):
    return GradientFeatureSelector(count, random_state=0, **arguments)


def quick(X, y, selector=None, **arguments):
    return evaluate(selector or chooser(), X, y, **{"estimator": Ridge(), "cv": 3, "rivals": [], **arguments})


def named(X):
    return pd.DataFrame(X).add_prefix("c")


@pytest.mark.slow
def test_the_figures_are_those_of_a_nested_cross_validation_by_scikit_learn(planted):
    X, y = planted
    rivals = {"F": SelectKBest(f_regression), "today": [0, 5]}
    table = quick(X, y, chooser(2), cv=FOLDS, rivals=rivals).summary()
    expected = {
        "selected": cross_val_score(make_pipeline(chooser(2), Ridge()), X, y, cv=FOLDS),
        "all": cross_val_score(Ridge(), X, y, cv=FOLDS),
        "F": cross_val_score(make_pipeline(SelectKBest(f_regression, k=2), Ridge()), X, y, cv=FOLDS),
        "today": cross_val_score(Ridge(), X[:, [0, 5]], y, cv=FOLDS),
    }
    assert list(table.columns) == ["score", "difference", "low", "high", "n_features", "cost"]
    assert table["n_features"].to_dict() == {"selected": 2, "all": 12, "F": 2, "today": 2}
    for name, scores in expected.items():
        gaps = scores - expected["all"]
        margin = stats.t.ppf(0.975, 3) * gaps.std(ddof=1) * np.sqrt(1 / 4 + 1 / 3)
        figures = [scores.mean(), gaps.mean(), gaps.mean() - margin, gaps.mean() + margin]
        assert table.loc[name].iloc[:4].tolist() == pytest.approx(figures)


@pytest.mark.slow
def test_by_default_it_takes_a_raw_frame_and_has_two_rivals(planted, rng):
    frame = named(planted[0]).assign(town=rng.choice(["Oslo", "Rome", None], 400), y=planted[1])
    frame["y"] += 3 * (frame["town"] == "Rome")
    frame.loc[::9, "c1"] = np.nan
    selector = chooser(4)
    found = evaluate(selector, frame, "y", cv=3)
    table = found.summary()
    assert list(table.index) == ["selected", "all", "single-column test", "model's importances"]
    assert table["n_features"].tolist() == [4, 13, 4, 4]
    assert table["score"].min() > 0.7
    assert found.names[found.frequency == 1].tolist() == ["c0", "c1", "c2", "town"]
    assert not hasattr(selector, "support_")
    assert pickle.loads(pickle.dumps(found)).summary().equals(table)


@pytest.mark.slow
def test_each_task_has_its_metric_and_dropping_a_true_column_shows(planted, rng):
    X, y = planted
    several = np.column_stack([y, y + rng.normal(size=400)])
    tasks = [("R²", X, y), ("R²", X, several), ("AUC", X, y > 0), ("accuracy", X, np.digitize(y, [-1, 1]).astype(str))]
    for metric, *data in [*tasks, ("concordance", *censored(rng))]:
        scoring = "roc_auc" if metric == "AUC" else None
        one, three = (quick(*data, chooser(count), estimator=None, scoring=scoring) for count in (1, 3))
        assert f"Held-out {metric} " in str(one)
        (least, _), (more, most) = one.summary()["score"], three.summary()["score"]
        assert least + 0.04 < more > most - 0.03 > 0.6


@pytest.mark.parametrize("kind", ["many classes", "labels", "no target", "sparse", "polars"])
def test_the_default_model_takes_every_kind_of_table(planted, kind):
    X, y = planted
    data, task = {
        "many classes": ((X, stats.rankdata(X[:, 0] + 0.1 * X[:, 1]).astype(int) % 400 // 25), "classification"),
        "labels": ((X, np.where(X[:, :2] > 0, "yes", "no")), "auto"),
        "no target": ((X[:, :3].repeat(4, axis=1) + 0.2 * X[::-1], None), "unsupervised"),
        "sparse": ((sparse.csr_matrix(X), y), "auto"),
        "polars": ((pl.DataFrame(X), y), "auto"),
    }[kind]
    assert evaluate(chooser(task=task), *data, cv=2).summary()["score"]["selected"] > 0.35


@pytest.mark.slow
def test_choosing_among_noise_earns_nothing(rng):
    found = quick(rng.normal(size=(150, 300)), np.arange(150) % 2, chooser(10), estimator=None, scoring="roc_auc")
    assert found.summary()["score"]["selected"] == pytest.approx(0.5, abs=0.12)
    assert "better" not in found.verdicts["all"]


@pytest.fixture
def scored_choices(monkeypatch):
    """Notes the columns of each model that ``evaluate`` scores."""
    seen = []
    score_columns = FoldScorer.score_columns

    def note_and_score(scorer, fold, support):
        seen.append(np.flatnonzero(support).tolist())
        return score_columns(scorer, fold, support)

    monkeypatch.setattr(FoldScorer, "score_columns", note_and_score)
    return seen


@pytest.mark.parametrize(
    ("estimator", "rivals"),
    [
        (Ridge(), None),
        (KNeighborsRegressor(), None),
        (None, None),
        (Ridge(), [SelectKBest(f_regression), RFE(Ridge()), chooser(model="linear")]),
    ],
    ids=["own importances", "permutation", "default trees", "selectors"],
)
def test_shuffling_the_test_rows_targets_changes_no_choice(rng, scored_choices, monkeypatch, estimator, rivals):
    monkeypatch.setattr(choices, "_MAX_PERMUTED", 5)  # so that only the best columns are permuted, as in a wide table
    X = rng.normal(size=(400, 8))
    train = np.arange(0, 400, 2)
    test = np.arange(1, 400, 2)
    y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=400)
    y[test] = 5 * (X[test, 6] + X[test, 7])  # whatever sees the test rows will choose these two
    shuffled = y.copy()
    shuffled[test] = rng.permutation(y[test])

    by_target = []
    for target in (y, shuffled):
        scored_choices.clear()
        quick(X, target, chooser(2), estimator=estimator, cv=[(train, test)], rivals=rivals)
        by_target.append(list(scored_choices))
    assert by_target[0] == by_target[1]
    assert [columns for columns in by_target[0] if len(columns) == 2] == [[0, 1]]


def test_no_default_rival_spends_what_is_left_on_an_identifier(planted, scored_choices):
    X, y = planted
    frame = named(X[:, :4]).assign(serial=np.arange(400))
    quick(frame, y, chooser(5, costs=[4, 3, 3, 3, 0], budget=7), rivals=None, cv=2)
    assert not [columns for columns in scored_choices if 4 in columns]


def test_importances_by_permutation_take_a_class_that_the_training_rows_lack(planted):
    X, y = planted
    labels = np.where(y > 0, "a", "c")
    labels[-3:] = "b"
    cv = [(np.arange(300), np.arange(300, 400))]
    found = quick(X, labels, estimator=GaussianNB(), scoring="neg_log_loss", cv=cv, rivals=None)
    assert np.isfinite(found.summary()["score"]["model's importances"])


def test_the_words_say_when_there_is_a_loss_and_when_there_is_none(planted):
    assert "worse by" in quick(*planted, chooser(1), cv=5).verdicts["all"]
    assert re.search("no drop of more than 0.0\\d+ R²|better by", quick(*planted, cv=5).verdicts["all"])


class Spy(RegressorMixin, BaseEstimator):
    """Its score is a function of the first columns of the training and test rows."""

    def __init__(self, judge):
        self.judge = judge

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def score(self, X, y):
        return self.judge(self.seen_, X[:, 0])


@pytest.mark.parametrize(
    ("role", "judge"),
    [
        ("groups", lambda train, test: not set(train) & set(test)),
        ("timestamps", lambda train, test: train.max() < test.min()),
    ],
)
def test_folds_keep_groups_whole_and_test_on_later_rows(planted, rng, role, judge):
    X, y = planted
    marks = rng.integers(40, size=400)
    X = np.column_stack([marks, X])
    scores = [
        quick(X, y, chooser(keep=[0]), estimator=Spy(judge), **told).summary()["score"].tolist()
        for told in ({role: marks}, {})
    ]
    assert scores == [[1, 1], [0, 0]]


def test_weights_reach_the_model_and_the_metric(planted, rng):
    X, y = planted
    weights, model = rng.exponential(size=400) ** 2, make_pipeline(StandardScaler(), LinearRegression())
    scores = []
    for train, test in FOLDS.split(X):
        fit = LinearRegression().fit(X[train], y[train], weights[train])
        scores.append(r2_score(y[test], fit.predict(X[test]), sample_weight=weights[test]))
    found = quick(X, y, estimator=model, cv=FOLDS, sample_weight=weights)
    assert found.summary()["score"]["all"] == pytest.approx(np.mean(scores))
    with pytest.warns(GradSelectWarning, match="estimator takes no sample_weight"):
        quick(X, y, estimator=KNeighborsRegressor(), sample_weight=weights)


def test_a_survival_model_gets_its_array_from_two_names(rng):
    X, y = censored(rng)
    frame = named(X).assign(days=y["days"], died=y["died"])
    found = quick(frame, ["days", "died"], estimator=CoxPHSurvivalAnalysis(1.0))
    assert found.summary()["score"]["selected"] > 0.7
    assert found.names[found.frequency == 1].tolist() == ["c0", "c1", "c2"]


def test_any_selector_can_be_a_rival_at_the_same_count(planted):
    rivals = [
        RFE(Ridge()),
        SelectFromModel(RandomForestRegressor(5, random_state=0)),
        make_pipeline(SimpleImputer(), SelectKBest(f_regression)),
        SelectFdr(f_regression),
        chooser(9, model="linear"),
        ["c0", "c7"],
        ["c1"],
    ]
    table = quick(named(planted[0]), planted[1], rivals=rivals).summary()
    assert table["n_features"].tolist() == [3, 12, 3, 3, 3, 3, 3, 2, 1]
    assert list(table.index[2:]) == [
        *("RFE", "SelectFromModel", "SelectKBest", "SelectFdr", "GradientFeatureSelector", "fixed list", "fixed list 2")
    ]
    assert table["score"]["RFE"] == table["score"]["selected"]


@pytest.mark.parametrize(
    "selector",
    [
        GradientFeatureSelectorFDR(0.01, find="necessary"),
        GradientFeatureSelectorCV(Ridge(), counts=[2, 3], cv=2),
        RFE(Ridge(), n_features_to_select=3),
    ],
    ids=lambda selector: type(selector).__name__,
)
def test_any_selector_can_be_evaluated_and_has_a_page(planted, selector):
    found = quick(*planted, selector, random_state=0)
    assert found.frequency[:3].tolist() == [1, 1, 1]
    assert "of 12 columns were kept" in found._repr_html_()


def test_with_prices_the_rivals_spend_no_more_and_keep_is_honoured(planted):
    selector = chooser(12, costs=[5, 3, 3, *[1] * 9], budget=9, keep=[11])
    found = quick(*planted, selector, rivals=None)
    costs = found.summary()["cost"]
    assert costs["all"] == 20
    assert costs.drop("all").max() == costs["selected"] <= 9
    assert found.frequency[11] == 1
    line = plot.frontier(found).lines[0]
    assert line.axes.get_xlabel() == "Cost"
    assert line.get_xdata()[-1] == 20
    assert line.get_ydata()[0] + 0.3 < line.get_ydata()[-1]


def test_the_frontier_s_points_are_the_scores_of_those_counts(planted):
    curve = dict(zip(*plot.frontier(quick(*planted)).lines[0].get_data(), strict=True))
    assert curve[1] == pytest.approx(quick(*planted, chooser(1)).summary()["score"]["selected"])


def test_a_selector_s_own_frontier(planted):
    priced = chooser("auto", costs=np.arange(1, 13)).fit(*planted)
    assert plot.frontier(priced).lines[0].get_xdata()[2] == 6
    searched = GradientFeatureSelectorCV(Ridge(), counts=[1, 3], random_state=0).fit(*planted)
    assert plot.frontier(searched).lines[0].get_ydata().tolist() == searched.cv_results_["mean_test_score"].tolist()
    with pytest.raises(ValueError, match="only from evaluate"):
        plot.frontier(chooser().fit(*planted))


@pytest.mark.parametrize(("role", "between"), [("groups", "groups"), ("timestamps", "periods")])
def test_an_effect_that_changes_sign_is_named_and_a_steady_one_is_not(rng, role, between):
    X, site = rng.normal(size=(800, 6)), np.arange(800) // 100
    y = X[:, 0] + X[:, 1] * np.where(site >= 6, -1, 1.5) + rng.normal(size=800)
    (change,) = quick(X, y, chooser(2), **{role: site}).sign_changes
    assert (change["name"], change["between"]) == ("x1", between)
    assert change["falling"] == {"groups": [6, 7], "periods": ["period 4 of 4"]}[between]
    assert not quick(X, X[:, :2].sum(axis=1) + rng.normal(size=800), chooser(4), **{role: site}).sign_changes


@pytest.mark.slow
def test_parallel_folds_give_the_same(planted):
    assert quick(*planted, n_jobs=2, rivals=None).summary().equals(quick(*planted, rivals=None).summary())


def test_a_fold_that_fails_raises_with_its_cause(planted):
    X, y = planted
    X[0, 5] = np.nan
    with pytest.raises(ValueError, match=r"Fold 1 of 3: Input X contains NaN"):
        quick(X, y)


def test_a_fold_without_a_score_is_left_out_with_a_warning(planted):
    X, y = planted
    folds = [*FOLDS.split(X), (np.flatnonzero(y < 2), np.flatnonzero(y >= 2))]
    with pytest.warns(UserWarning, match="undefined in 1 of 5 folds|Only one class"):
        found = quick(X, y > 0, estimator=LogisticRegression(), scoring="roc_auc", cv=folds)
    assert "4 folds" in str(found)


def test_an_empty_selection_scores_as_guessing(rng):
    X = rng.normal(size=(200, 5))
    y = rng.normal(size=200)
    with pytest.warns(NoSignalWarning):
        found = quick(X, y, GradientFeatureSelectorFDR(1e-6), cv=FOLDS, rivals=None)
    guessing = cross_val_score(DummyRegressor(), X, y, cv=FOLDS).mean()
    assert found.summary().loc["selected", ["score", "n_features"]].tolist() == pytest.approx([guessing, 0])


def test_a_model_s_constraints_follow_the_columns(planted):
    model = HistGradientBoostingRegressor(max_iter=20, monotonic_cst={"c0": 1, "c9": -1})
    assert quick(named(planted[0]), planted[1], estimator=model).summary()["score"].min() > 0.6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rivals": [["c0", "c99"]]}, "The rival 'fixed list' names 'c99'"),
        ({"rivals": {"all": ["c0"]}}, "can't be named 'all'"),
        ({"rivals": [Ridge()]}, "not a Ridge"),
        ({"selector": Ridge()}, "takes a scikit-learn selector"),
        ({"scoring": ["r2", "max_error"]}, "one metric"),
        ({"cv": 1}, "at least 2 folds"),
        ({"groups": np.zeros(400)}, "No fold has both"),
        ({"selector": chooser(distributed=True)}, "can't be private or distributed"),
    ],
)
def test_bad_input_is_named(planted, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        quick(named(planted[0]), planted[1], **arguments)


def test_the_page_is_the_notebook_s_display_and_names_stay_text(planted, tmp_path):
    frame = named(planted[0]).rename(columns={"c0": "<script>alert(1)</script>"})
    found = quick(frame, planted[1], rivals={"<b>$today$</b>": ["c1"]})
    found.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page == found._repr_html_()
    assert not re.search("<script|<b>|href", page)
    assert "&lt;b&gt;$today$" in page
    assert f"<strong>{found.summary()['score']['selected']:.3f}</strong>" in page
    assert "on average 3 columns, and 3 of the 3 above" in page


@pytest.mark.parametrize(
    ("scoring", "metric", "lowest", "highest"),
    [
        ("accuracy", "accuracy", 0, 1),
        (make_scorer(f1_score, pos_label=False), "F1", 0, 1),
        (make_scorer(log_loss, greater_is_better=False, response_method="predict_proba"), "negative log", -np.inf, 0),
    ],
)
def test_with_two_folds_no_interval_leaves_the_range_of_the_metric(planted, scoring, metric, lowest, highest):
    X, y = planted
    rivals = [[column] for column in range(4, 12)]
    found = quick(X[:60], y[:60] > 0, estimator=LogisticRegression(), scoring=scoring, cv=2, rivals=rivals)
    table = found.summary()
    assert f"Held-out {metric}" in str(found)
    assert (table["score"]["all"] + table["low"]).min() >= lowest
    assert (table["score"]["all"] + table["high"]).max() == pytest.approx(highest)


@pytest.mark.parametrize("metric", ["poisson_deviance", "gamma_deviance", "squared_log_error"])
def test_the_default_model_predicts_positive_values_for_a_metric_that_needs_them(planted, metric):
    X, y = planted
    y = np.exp(y / y.std())
    scoring = f"neg_mean_{metric}"
    of_guessing = cross_val_score(DummyRegressor(), X, y, scoring=scoring).mean()
    assert quick(X, y, estimator=None, scoring=scoring).summary()["score"]["selected"] > of_guessing


def test_ransac_is_scored_with_weights(planted, rng):
    X, y = planted
    weights = rng.uniform(1, 2, len(y))
    robust, plain = (
        quick(X, y, estimator=model, sample_weight=weights, random_state=0).summary()["score"]["selected"]
        for model in (RANSACRegressor(residual_threshold=1e9), LinearRegression())
    )
    assert robust == pytest.approx(plain)
