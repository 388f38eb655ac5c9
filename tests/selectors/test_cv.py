import math

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, run_trial
from tests.helpers import kept


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning")
@parametrize_with_checks([GradientFeatureSelectorCV(LogisticRegression(), cv=2, counts=[2, 10], random_state=0)])
def test_scikit_learn_s_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_each_count_scores_as_a_pipeline_does_in_any_number_of_jobs(planted):
    X, y = pd.DataFrame(planted[0]).add_prefix("x"), planted[1]
    serial, parallel = (
        GradientFeatureSelectorCV(KNeighborsRegressor(), cv=KFold(3), n_jobs=n, random_state=0).fit(X, y)
        for n in (1, 2)
    )
    results = pd.DataFrame(serial.cv_results_).set_index("n_features")
    expected = cross_val_score(
        make_pipeline(GradientFeatureSelector(2, random_state=0), KNeighborsRegressor()), X, y, cv=3
    )
    np.testing.assert_allclose(results.loc[2].filter(like="split"), expected)
    np.testing.assert_allclose(parallel.cv_results_["mean_test_score"], results.mean_test_score)
    assert serial.get_feature_names_out().tolist() == ["x0", "x1", "x2"]
    assert serial.n_features_ == results.mean_test_score.idxmax()
    assert serial.score(X, y) > 0.9


@pytest.mark.parametrize(("n_true", "expected"), [(3, range(3, 7)), (60, [64])])
def test_the_search_goes_up_or_down_as_far_as_it_helps(rng, n_true, expected):
    X = rng.normal(size=(600, 300))
    chosen = GradientFeatureSelectorCV(Ridge(), cv=3, random_state=0).fit(
        X, X[:, :n_true].sum(axis=1) + rng.normal(size=600)
    )
    assert chosen.n_features_ in expected


def test_groups_stay_whole_and_a_least_count_holds(planted):
    chosen = GradientFeatureSelectorCV(Ridge(), min_features_to_select=5).fit(*planted, groups=np.arange(400) % 50)
    assert chosen.cv_results_["n_features"].min() == 5
    assert kept(chosen)[:3] == [0, 1, 2]


def test_nan_never_wins_and_all_nan_is_an_error(planted):
    scores = {1: 0.6, 2: 0.9, 3: math.nan}
    chosen = GradientFeatureSelectorCV(Ridge(), counts=[1, 2, 3], cv=2, scoring=lambda _, X, y: scores[X.shape[1]])
    assert chosen.fit(*planted).n_features_ == 2
    with pytest.raises(ValueError, match="Every count scored NaN"):
        chosen.set_params(counts=[3]).fit(*planted)
    assert chosen.n_features_ == 2


def test_tolerance_keeps_the_fewest_within_it_and_all_columns_add_no_row(planted):
    chosen = GradientFeatureSelectorCV(Ridge(), counts=[1, 2, 3], tolerance=0.15, score_all=True, cv=KFold(3))
    chosen.fit(*planted)
    assert (chosen.n_features_, chosen.cv_results_["n_features"].tolist()) == (2, [1, 2, 3])
    expected = cross_val_score(Ridge(), *planted, cv=3).mean()
    assert chosen.all_columns_results_["mean_test_score"] == pytest.approx(expected)


def test_the_first_of_several_scorers_decides_and_weights_reach_the_fit_and_the_scores(planted, rng):
    (X, y), weights = planted, rng.uniform(0.1, 3, 400)
    scoring = {"few": lambda model, X, y: -X.shape[1], "r2": "r2"}
    chosen = GradientFeatureSelectorCV(Ridge(), counts=[1, 3], cv=KFold(2), scoring=scoring)
    with pytest.warns(GradSelectWarning, match="scorer takes no sample_weight"):
        chosen.fit(X, y, sample_weight=weights)
    assert (chosen.n_features_, chosen.cv_results_["mean_test_few"].tolist()) == (1, [-1, -3])
    model = Ridge().fit(X[200:, :3], y[200:], weights[200:])
    assert chosen.cv_results_["split0_test_r2"][1] == pytest.approx(model.score(X[:200, :3], y[:200], weights[:200]))
    listed = GradientFeatureSelectorCV(Ridge(), counts=[1, 3], cv=KFold(2), scoring=["r2", "neg_max_error"]).fit(X, y)
    expected = cross_validate(Ridge(), X[:, :3], y, cv=2, scoring=["neg_max_error"])["test_neg_max_error"].mean()
    assert listed.cv_results_["mean_test_neg_max_error"][1] == pytest.approx(expected)


def test_metadata_is_routed_as_in_rfecv(planted, rng):
    (X, y), weights = planted, rng.uniform(0.1, 3, 400)
    plain = GradientFeatureSelectorCV(Ridge(), counts=[3], cv=KFold(2)).fit(X, y, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(GradientFeatureSelectorCV(Ridge(), counts=[3], cv=2), X, y, cv=2).min() > 0.85
        model = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        routed = GradientFeatureSelectorCV(model, counts=[3], cv=KFold(2), scoring=scorer).fit(
            X, y, sample_weight=weights
        )
        assert routed.cv_results_["mean_test_score"] == pytest.approx(plain.cv_results_["mean_test_score"])
        params = {"sample_weight": weights, "groups": np.arange(400) // 4}
        assert cross_val_score(routed.set_params(cv=GroupKFold(2)), X, y, cv=2, params=params).min() > 0.85
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            GradientFeatureSelectorCV(Ridge(), counts=[3]).fit(X, y, sample_weight=weights)


def test_a_model_gets_a_frame_with_its_dtypes_if_a_column_is_no_number(planted, rng):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(site=pd.Categorical(rng.choice(list("abc"), 400)))
    y, model = planted[1] + 3 * (frame.site == "b"), LGBMRegressor(n_estimators=40, n_jobs=1, verbose=-1)
    chosen = GradientFeatureSelectorCV(model, counts=[4], cv=2).fit(frame, y)
    assert chosen.estimator_.feature_name_ == ["x0", "x1", "x2", "site"]
    assert chosen.score(frame, y) > 0.85
    assert run_trial(model, frame, y, cv=2, reporter=LocalReporter({"n_features": 4})) > 0.7
    numbers = GradientFeatureSelectorCV(Ridge(), counts=[2], cv=2).set_output(transform="pandas")
    assert numbers.fit(frame.drop(columns="site"), y).estimator_.feature_names_in_.tolist() == ["x0", "x1"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("counts", 5), ("counts", []), ("counts", [0, 2]), ("min_features_to_select", 0), ("selector", Ridge())],
)
def test_a_bad_argument_is_named(planted, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        GradientFeatureSelectorCV(Ridge(), **{name: value}).fit(*planted)


def test_choosing_among_noise_earns_nothing(rng):
    search = GradientFeatureSelectorCV(Ridge(), counts=[10], cv=3, random_state=0)
    search.fit(rng.normal(size=(90, 500)), rng.normal(size=90))
    assert search.cv_results_["mean_test_score"][0] < 0
