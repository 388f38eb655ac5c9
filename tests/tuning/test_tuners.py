"""What a trial does with a study's direction, values drawn elsewhere, aliases, and a cache that can't be written."""

import numpy as np
import optuna
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, OptunaReporter, run_trial, suggest
from tests.helpers import room_for

ONE_FOLD = [(np.arange(300), np.arange(300, 400))]


def fitted_in_trial(estimator, data, reporter):
    """Return the pipeline that the trial scored."""
    seen = []

    def scorer(pipeline, X, y):
        seen.append(pipeline)
        return 1.0

    run_trial(estimator, *data, reporter=reporter, scoring=scorer, cv=ONE_FOLD)
    return seen[0]


def new_trial():
    return optuna.create_study(direction="maximize").ask()


def test_a_study_that_minimises_is_refused():
    with pytest.raises(ValueError, match='direction="maximize"'):
        OptunaReporter(optuna.create_study().ask())


@pytest.mark.parametrize("name", ["k", "n_features", "selector__n_features"])
def test_a_count_that_the_objective_drew_is_the_one_that_is_scored(planted, name):
    trial = new_trial()
    count = trial.suggest_int(name, 2, 5)
    pipeline = make_pipeline(GradientFeatureSelector(count, random_state=0), Ridge())
    assert fitted_in_trial(pipeline, planted, OptunaReporter(trial))[0].n_features_ == count
    assert trial.params == {name: count}


def test_a_drawn_count_reaches_the_selector_in_front_of_a_bare_model(planted):
    trial = new_trial()
    count = trial.suggest_int("n_features", 5, 9)
    assert fitted_in_trial(Ridge(), planted, OptunaReporter(trial))[0].n_features_ == count
    assert trial.params == {"n_features": count}


def test_the_count_is_still_drawn_if_the_objective_drew_only_the_model_s_settings(planted):
    trial = new_trial()
    fitted = fitted_in_trial(Ridge(trial.suggest_float("alpha", 1, 2)), planted, OptunaReporter(trial))
    assert fitted[0].n_features == trial.params["selector__n_features"]


def test_a_range_of_whole_numbers_gives_counts_and_not_shares():
    space = {"count": {"_type": "quniform", "_value": [1.0, 21.0, 5.0]}}
    assert repr(suggest(optuna.trial.FixedTrial({"count": 1.5}), space)["count"]) == "1"


@pytest.mark.parametrize(
    ("name", "main_name", "value"),
    [
        ("model__feature_fraction", "feature_fraction", 0.5),
        ("model__eta", "learning_rate", 0.5),
        ("lgbmregressor__num_leaf", "num_leaves", 5.0),
        ("lambda_l1", "lambda_l1", 0.25),
        ("model__max_bin", "max_bin", 31.0),
    ],
)
def test_lightgbm_trains_with_the_value_given_under_any_of_its_names(planted, name, main_name, value):
    model = LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1)
    pipeline = make_pipeline(GradientFeatureSelector(3, random_state=0), model)
    fitted = fitted_in_trial(pipeline, planted, LocalReporter({name: value}))
    assert f"[{main_name}: {value:g}]" in fitted[-1].booster_.model_to_string()


def test_a_name_that_lightgbm_would_ignore_is_refused(planted):
    with pytest.raises(ValueError, match=r"Unknown parameter 'model__num_leafs'. Did you mean"):
        run_trial(LGBMRegressor(), *planted, reporter=LocalReporter({"model__num_leafs": 5}))


def test_a_trial_goes_on_if_its_cache_is_full_or_can_t_be_made(planted, tmp_path):
    expected = run_trial(Ridge(), *planted, cv=ONE_FOLD)
    with pytest.warns(GradSelectWarning, match="Can't write to the cache"), room_for(100):
        assert run_trial(Ridge(), *planted, cv=ONE_FOLD, cache=tmp_path) == expected
    (tmp_path / "file").touch()
    with pytest.warns(GradSelectWarning, match="Can't write to the cache"):
        assert run_trial(Ridge(), *planted, cv=ONE_FOLD, cache=tmp_path / "file" / "cache") == expected


def test_a_cache_that_can_t_be_locked_still_serves_its_rankings(planted, tmp_path):
    expected = run_trial(Ridge(), *planted, cv=ONE_FOLD, cache=tmp_path)
    (entry,) = (path for path in tmp_path.iterdir() if not path.suffix)
    entry.with_suffix(".lock").unlink(missing_ok=True)
    entry.with_suffix(".lock").mkdir()  # unlike a file's mode, this stops the superuser too
    assert run_trial(Ridge(), *planted, cv=ONE_FOLD, cache=tmp_path) == expected
