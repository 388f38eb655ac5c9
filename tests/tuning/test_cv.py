import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV
from tests.helpers import kept


@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning")
@parametrize_with_checks([GradientFeatureSelectorCV(LogisticRegression(), cv=2, counts=[2, 10], random_state=0)])
def test_scikit_learn_s_checks_pass(estimator, check):
    check(estimator)


def test_each_count_scores_as_a_pipeline_does_in_any_number_of_jobs(planted):
    X, y = pd.DataFrame(planted[0]).add_prefix("x"), planted[1]
    serial, parallel = (
        GradientFeatureSelectorCV(KNeighborsRegressor(), cv=3, n_jobs=n, random_state=0).fit(X, y) for n in (1, 2)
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
