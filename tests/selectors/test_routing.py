"""Weights and groups reach the user's estimators, however those are nested."""

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import RFE, RFECV, SelectFromModel, SelectKBest, SequentialFeatureSelector, f_regression
from sklearn.linear_model import LassoCV, Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, evaluate
from gradselect._dataset.validation import RawData
from gradselect._selectors.routing import fit_on, warn_of_lost_weights
from gradselect._selectors.scoring import fit_and_score, make_scorers
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, run_trial


@pytest.fixture
def weighted(rng):
    """The few rows that hold nearly all the weight follow column 0. The others follow column 1."""
    X = rng.normal(size=(400, 4))
    is_heavy = np.arange(400) % 4 == 0
    y = np.where(is_heavy, X[:, 0], 3 * X[:, 1]) + 0.1 * rng.normal(size=400)
    return X, y, np.where(is_heavy, 1.0, 1e-4)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


MODELS = {
    "pipeline": scaled(Ridge()),
    "search": GridSearchCV(Ridge(), {"alpha": [0.1, 1e4]}, cv=2),
    "search of a pipeline": GridSearchCV(scaled(Ridge()), {"ridge__alpha": [0.1, 1e4]}, cv=2, scoring="r2"),
    "pipeline with a search": scaled(GridSearchCV(Ridge(), {"alpha": [0.1, 1e4]}, cv=2)),
    "pipeline with a selector": make_pipeline(SelectFromModel(Ridge(), max_features=1), Ridge()),
    "pipeline with our selector": make_pipeline(GradientFeatureSelector(1), Ridge()),
    "vote": VotingRegressor([("a", scaled(Ridge())), ("b", Ridge())]),
    "pipeline with a vote": scaled(VotingRegressor([("a", Ridge())])),
    "search of a vote": GridSearchCV(VotingRegressor([("a", Ridge())]), {"a__alpha": [0.1, 1e4]}, cv=2),
    "search of trees": GridSearchCV(HistGradientBoostingRegressor(max_iter=40), {"max_depth": [2]}, cv=2),
    "pipeline with RidgeCV": make_pipeline(SelectFromModel(RidgeCV(), max_features=1), RidgeCV()),
    "RFECV": RFECV(Ridge(), cv=2),
    "stack": StackingRegressor([("a", scaled(Ridge()))], cv=2),
    "bag": BaggingRegressor(Ridge(), random_state=0),
    "transformed target": TransformedTargetRegressor(scaled(Ridge()), transformer=StandardScaler()),
    "no routing": scaled(AdaBoostRegressor(DecisionTreeRegressor(max_depth=4), n_estimators=3, random_state=0)),
}


@pytest.mark.parametrize("name", MODELS)
def test_weights_reach_a_model_and_its_score(weighted, name):
    X, y, weights = weighted
    everything = RawData(X, y, {"sample_weight": weights, "groups": np.arange(400) // 4})
    model = clone(MODELS[name])
    scorers = make_scorers(model, None, everything)
    warn_of_lost_weights(weights, [model], scorers.values())
    found = fit_and_score(model, everything.take(np.arange(300)), everything.take(np.arange(300, 400)), scorers)
    assert found["score"] == pytest.approx(r2_score(y[300:], model.predict(X[300:]), sample_weight=weights[300:]))
    assert found["score"] > 0.8
    assert not sklearn.get_config()["enable_metadata_routing"]


SELECTORS = {
    "from model": SelectFromModel(Ridge(), max_features=1),
    "pipeline": scaled(SelectFromModel(Ridge(), max_features=1)),
    "RFE": RFE(Ridge(), n_features_to_select=1),
    "RFECV": RFECV(Ridge(), cv=GroupKFold(2), scoring="r2"),
    "sequential": SequentialFeatureSelector(Ridge(), n_features_to_select=1, cv=2),
    "lasso": SelectFromModel(LassoCV(cv=GroupKFold(2)), max_features=1),
    "our CV selector": GradientFeatureSelectorCV(scaled(Ridge()), counts=[1], cv=GroupKFold(2)),
    "our CV selector in a pipeline": scaled(GradientFeatureSelectorCV(Ridge(), counts=[1], cv=2)),
}


@pytest.mark.parametrize("name", SELECTORS)
def test_weights_and_groups_reach_a_selector(weighted, name):
    X, y, weights = weighted
    groups = np.arange(400) // 8
    found = evaluate(SELECTORS[name], X, y, estimator=Ridge(), cv=2, rivals=[], sample_weight=weights, groups=groups)
    assert found.frequency[0] == 1
    assert found.summary()["score"]["selected"] > 0.9


def test_the_cv_selector_and_a_trial_weigh_a_nested_model(weighted):
    X, y, weights = weighted
    model = MODELS["search of a pipeline"]
    search = GradientFeatureSelectorCV(model, counts=[2], cv=2).fit(X, y, sample_weight=weights)
    assert search.cv_results_["mean_test_score"][0] > 0.9
    assert r2_score(y, search.predict(X), sample_weight=weights) > 0.9
    for pipeline in (model, make_pipeline(StandardScaler(), GradientFeatureSelector(), model)):
        assert run_trial(pipeline, X, y, cv=2, sample_weight=weights, reporter=LocalReporter({"n_features": 2})) > 0.9


class GroupSpy(RegressorMixin, BaseEstimator):
    """Its score is 1 if no value of the first column, which holds the groups, is in both training and test rows."""

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        self.seen_ = set(X[:, 0])
        return self

    def score(self, X, y):
        return float(not self.seen_ & set(X[:, 0]))


def test_a_search_with_a_number_of_folds_keeps_groups_whole(rng):
    groups = rng.integers(20, size=200)
    search = GridSearchCV(GroupSpy(), {"unused": [0]})
    fit_on(search, RawData(groups[:, None], rng.normal(size=200), {"groups": groups}))
    assert search.best_score_ == 1


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (scaled(KNeighborsRegressor()), "KNeighborsRegressor"),
        (GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [3]}, cv=2), "KNeighborsRegressor"),
        (VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]), "KNeighborsRegressor"),
        (make_pipeline(SelectKBest(f_regression, k=1), Ridge()), "SelectKBest"),
    ],
)
def test_what_weights_can_t_reach_is_named(weighted, estimator, named):
    X, y, weights = weighted
    with pytest.warns(GradSelectWarning, match=f"takes no sample_weight.*{named}"):
        GradientFeatureSelectorCV(estimator, counts=[2], cv=2).fit(X, y, sample_weight=weights)


def test_a_rival_without_weights_is_named(weighted):
    X, y, weights = weighted
    rivals = [SelectKBest(f_regression)]
    with pytest.warns(GradSelectWarning, match="SelectKBest"):
        evaluate(GradientFeatureSelector(1), X, y, estimator=Ridge(), cv=2, rivals=rivals, sample_weight=weights)


def test_the_user_s_own_requests_hold(weighted):
    X, y, weights = weighted
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=False)
        fit_on(model, RawData(X, y, {"sample_weight": weights}))
        aliased = Ridge().set_fit_request(sample_weight="exposure")
        search = GradientFeatureSelectorCV(aliased, counts=[4], cv=KFold(2)).fit(X, y, exposure=weights)
    np.testing.assert_allclose(model.coef_, Ridge().fit(X, y).coef_)
    np.testing.assert_allclose(search.estimator_.coef_, Ridge().fit(X, y, weights).coef_)
