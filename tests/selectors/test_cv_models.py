"""The CV selector around models that speak of columns, and without a model."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gradselect import GradientFeatureSelectorCV, load
from tests.helpers import censored, kept


def search(model, counts=(2, 3), **arguments):
    return GradientFeatureSelectorCV(model, counts=list(counts), cv=2, random_state=0, **arguments)


@pytest.fixture
def frame(planted):
    """The true columns come last, so that their positions change."""
    return pd.DataFrame(planted[0][:, ::-1]).add_prefix("x").assign(y=planted[1])


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingRegressor(max_iter=20, monotonic_cst={"x2": 1, "x10": -1}),
        HistGradientBoostingRegressor(max_iter=20, monotonic_cst=[0] * 10 + [-1, 0], interaction_cst=[[0, 9], [10]]),
        LGBMRegressor(n_estimators=20, monotone_constraints=[0] * 10 + [-1, 0], verbose=-1, n_jobs=1),
    ],
)
def test_a_constraint_stays_with_its_column(frame, model):
    fitted, X = search(model, [3]).fit(frame, "y"), frame.drop(columns="y")
    assert (fitted.predict(X.assign(x10=X["x10"] + 1)) <= fitted.predict(X)).all()
    assert (fitted.predict(X.assign(x11=X["x11"] + 1)) - fitted.predict(X)).mean() > 0.5


def test_a_column_transformer_gets_the_kept_columns_of_its_lists(frame):
    scaler = make_column_transformer((StandardScaler(), ["x0", "x11"]), remainder="passthrough")
    assert search(make_pipeline(scaler, Ridge())).fit(frame, "y").score(frame, frame["y"]) > 0.9


def test_survival_may_be_two_names(rng):
    X, y = censored(rng)
    frame = pd.DataFrame(X).add_prefix("x").assign(days=y["days"], died=y["died"])
    fitted = search(CoxPHSurvivalAnalysis(1.0)).fit(frame, ["days", "died"])
    assert kept(fitted) == [0, 1, 2]
    assert fitted.transform(frame).shape == (400, 3)


def test_a_loaded_one_transforms_and_asks_for_a_refit(frame, tmp_path):
    fitted = search(Ridge(), score_all=True).set_output(transform="pandas").fit(frame, "y")
    fitted.save(tmp_path / "searched")
    loaded = load(tmp_path / "searched")
    assert loaded.transform(frame).equals(fitted.transform(frame))
    assert loaded.summary().equals(fitted.summary())
    assert loaded.all_columns_results_ == fitted.all_columns_results_
    np.testing.assert_equal(loaded.cv_results_, fitted.cv_results_)
    with pytest.raises(NotFittedError, match="Refit"):
        loaded.predict(frame)
    with pytest.raises(ValueError, match="holds no model"):
        loaded.fit(frame, "y")
    assert np.array_equal(loaded.set_params(estimator=Ridge()).fit(frame, "y").predict(frame), fitted.predict(frame))


def test_another_count_needs_no_ranking_but_a_new_model(frame):
    fitted = search(Ridge()).fit(frame, "y").set_n_features(1)
    assert fitted.get_feature_names_out().tolist() == ["x11"]
    with pytest.raises(NotFittedError, match="Refit"):
        fitted.predict(frame)
    assert fitted.fit(frame, "y").estimator_.n_features_in_ == 1
    with pytest.raises(ValueError, match="a count or a share"):
        fitted.set_n_features("auto")
