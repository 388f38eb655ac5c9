"""A trial's weights and fit parameters, and the pipeline that ``make_model`` makes of its parameters."""

import pickle
import warnings

import lightgbm
import numpy as np
import optuna
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from gradselect import GradientFeatureSelector
from gradselect.tuning import LocalReporter, OptunaReporter, make_model, run_trial, search_space

TRAIN = np.arange(300)
TEST = np.arange(300, 400)
ONE_FOLD = [(TRAIN, TEST)]
KERNELS = [{"_name": "rbf"}, {"_name": "poly", "degree": {"_type": "randint", "_value": [1, 3]}}]


def trees(**arguments):
    return LGBMRegressor(**{"n_estimators": 10, "n_jobs": 1, "verbose": -1} | arguments)


def run_study(model, data, space, cache, n_trials=4):
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))

    def objective(trial):
        return run_trial(model, *data, reporter=OptunaReporter(trial, space), cv=KFold(2), cache=cache)

    study.optimize(objective, n_trials)
    return study


@pytest.fixture
def frame(planted):
    X, y = planted
    town = pd.Categorical(np.array(["a", "b", "c"])[np.arange(400) % 3])
    return pd.DataFrame(X).add_prefix("x").assign(town=town), y + 3 * (town == "b")


def test_the_pipeline_of_a_trial_s_recorded_parameters_gives_its_score(planted, tmp_path):
    space = search_space(12) | {
        "kernel": {"_type": "choice", "_value": KERNELS},
        "C": {"_type": "quniform", "_value": [0.3, 3, 0.3]},
    }
    study = run_study(SVR(), planted, space, tmp_path)
    assert {trial.params["kernel"] for trial in study.trials} == {"rbf", "poly"}
    for trial in study.trials:
        scores = cross_val_score(make_model(SVR(), trial.params), *planted, cv=KFold(2))
        assert scores.mean() == pytest.approx(trial.value, abs=1e-9)


def test_the_space_gives_back_the_fixed_and_rounded_values_that_optuna_does_not_record(planted, tmp_path):
    space = {"n_features": 2, "alpha": {"_type": "qloguniform", "_value": [50, 500, 50]}}
    study = run_study(Ridge(), planted, space, tmp_path, n_trials=2)
    model = make_model(Ridge(), study.best_params, space)
    assert cross_val_score(model, *planted, cv=KFold(2)).mean() == pytest.approx(study.best_value, abs=1e-9)
    with pytest.raises(ValueError, match="draws 'alpha', which params lacks"):
        make_model(Ridge(), {}, space)
    with pytest.raises(ValueError, match="params must be a dict"):
        make_model(Ridge(), study)


@pytest.mark.parametrize(
    "model",
    [
        trees(monotone_constraints=[1, -1] + [0] * 11),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["x0", "x9"])), Ridge()),
    ],
)
def test_a_model_that_speaks_of_all_columns_scores_as_in_its_trial_and_can_be_refitted(frame, model):
    X, y = frame
    expected = run_trial(model, X, y, reporter=LocalReporter({"n_features": 4}), cv=ONE_FOLD)
    made = make_model(model, {"n_features": 2}).fit(X, y)
    for again in (clone(made), pickle.loads(pickle.dumps(made))):
        again.set_params(selector__n_features=4).fit(X.iloc[TRAIN], y[TRAIN])
        assert again.score(X.iloc[TEST], y[TEST]) == pytest.approx(expected, abs=1e-9)


def test_the_selector_takes_its_task_from_the_model(planted):
    X, y = planted
    grades = np.digitize(y, np.quantile(y, [0.3, 0.6]))
    assert make_model(Ridge(), {}).fit(X, grades)["selector"].task_ == "regression"
    assert make_model(LogisticRegression(), {}).fit(X, grades)["selector"].task_ == "classification"


def test_weights_reach_the_selector_the_model_and_the_scorer(rng):
    X = rng.normal(size=(400, 4))
    weights = np.where(np.arange(400) % 4 == 0, 100.0, 1.0)
    y = np.where(weights > 1, X[:, 0], X[:, 1])
    plain = Ridge().fit(X[TRAIN, :1], y[TRAIN], weights[TRAIN])
    expected = r2_score(y[TEST], plain.predict(X[TEST, :1]), sample_weight=weights[TEST])
    reporter = LocalReporter({"n_features": 1})
    assert run_trial(Ridge(), X, y, reporter=reporter, cv=ONE_FOLD, sample_weight=weights) == pytest.approx(expected)
    made = make_model(Ridge(), {"n_features": 1}).fit(X[TRAIN], y[TRAIN], sample_weight=weights[TRAIN])
    np.testing.assert_allclose(made.predict(X[TEST]), plain.predict(X[TEST, :1]))


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("prefix", ["", "model__", "lgbmregressor__"])
def test_fit_parameters_follow_the_fold_s_rows_and_the_earlier_steps(planted, rng, prefix):
    X, y = planted
    validation = rng.normal(size=X.shape)  # as many rows as X, which must not be cut
    offsets = rng.normal(size=400)
    pipeline = make_pipeline(GradientFeatureSelector(3, random_state=0), StandardScaler(), trees(n_estimators=200))

    def arguments(X_val, init_score):
        stop = lightgbm.early_stopping(2, verbose=False)
        return {"eval_set": [(X_val, validation[:, 0])], "init_score": init_score, "callbacks": [stop]}

    front = clone(pipeline[:2]).fit(X[TRAIN], y[TRAIN])
    plain = trees(n_estimators=200)
    plain.fit(front.transform(X[TRAIN]), y[TRAIN], **arguments(front.transform(validation), offsets[TRAIN]))
    assert 0 < plain.best_iteration_ < 100
    fit_params = {prefix + name: value for name, value in arguments(validation, offsets).items()}
    score = run_trial(pipeline, X, y, cv=ONE_FOLD, fit_params=fit_params)
    assert score == pytest.approx(plain.score(front.transform(X[TEST]), y[TEST]))


@pytest.mark.parametrize("categories", [[5, 12], ["x5", "town"]])
def test_a_fit_parameter_on_columns_is_cut_to_the_kept_ones(frame, categories):
    X, y = frame
    X = X.assign(town=X.town.cat.codes)
    made = make_model(trees(), {"n_features": 4}).fit(X, y, categorical_feature=categories)
    assert made["selector"].get_feature_names_out().tolist() == ["x0", "x1", "x2", "town"]
    assert "[categorical_feature: 3]" in made["model"].booster_.model_to_string()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sample_wieght", "Ridge.fit takes no 'sample_wieght'"),
        ("scaler__sample_weight", "names no step"),
        ("selector__sample_weight", "to run_trial itself"),
    ],
)
def test_a_fit_parameter_that_would_be_lost_is_refused(planted, name, message):
    with pytest.raises(ValueError, match=message):
        run_trial(Ridge(), *planted, fit_params={name: np.ones(400)})


@pytest.mark.parametrize("arguments", [{"max_correlation": 0.5}, {"current": [3, 1, 7, 8]}])
def test_a_cached_trial_keeps_what_a_fit_with_its_count_would(planted, tmp_path, arguments):
    X, y = planted
    pipeline = make_pipeline(GradientFeatureSelector(random_state=0, **arguments), Ridge())
    seen = []

    def scorer(fitted, X, y):
        seen.append(fitted[0].get_support(indices=True).tolist())
        return 1.0

    for count in (5, 2, 3, 2):
        reporter = LocalReporter({"n_features": count})
        run_trial(pipeline, X, y, reporter=reporter, scoring=scorer, cv=ONE_FOLD, cache=tmp_path)
        fresh = GradientFeatureSelector(count, random_state=0, **arguments).fit(X[TRAIN], y[TRAIN])
        assert seen[-1] == fresh.get_support(indices=True).tolist()
    n_entries = sum(not path.suffix for path in tmp_path.iterdir())
    assert n_entries == (3 if "current" in arguments else 1)


def test_a_trial_s_value_replaces_one_that_lightgbm_holds_under_another_name(planted):
    model = LGBMRegressor(num_iterations=30, n_jobs=1, verbose=-1)
    pipeline = make_model(model, {"n_features": 3, "model__n_estimators": 2})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found `num_iterations` in params")
        assert pipeline.fit(*planted)[-1].booster_.num_trees() == 2
