import math
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from gradselect import GradientFeatureSelector
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, OptunaReporter, TrialCallback, best_trial, run_trial, search_space, suggest


def pipeline(model=None, **arguments):
    return make_pipeline(GradientFeatureSelector(**{"n_features": 3, "random_state": 0} | arguments), model or Ridge())


@pytest.fixture
def fits(monkeypatch):
    """Notes each real fit of a selector."""
    seen, fit = [], GradientFeatureSelector.fit
    monkeypatch.setattr(GradientFeatureSelector, "fit", lambda *a, **k: seen.append(1) or fit(*a, **k))
    return seen


def test_a_trial_scores_as_cross_val_score_does(planted):
    model = make_pipeline(StandardScaler(), GradientFeatureSelector(2, random_state=0), Ridge(alpha=50))
    reporter = LocalReporter({"n_features": 2.0, "ridge__alpha": 50})
    tuned = make_pipeline(StandardScaler(), *pipeline())
    score = run_trial(tuned, *planted, reporter=reporter, cv=KFold(5), gradient_stats=True)
    expected = cross_val_score(model, *planted)
    assert reporter.steps == pytest.approx(np.cumsum(expected) / np.arange(1, 6))
    assert score == reporter.result == reporter.steps[-1]
    assert set(reporter.extras) == {"gradient_norm", "noise_scale", "snr"}


@pytest.mark.slow
def test_on_pure_noise_the_score_is_chance_also_with_groups(rng):
    parameters = LocalReporter({"selector__n_features": 10})
    assert run_trial(LogisticRegression(), rng.normal(size=(120, 800)), np.arange(120) % 2, reporter=parameters) < 0.62
    groups = np.arange(400) % 80
    X = rng.normal(size=(80, 200))[groups] + 0.3 * rng.normal(size=(400, 200))
    for cv in (4, GroupKFold(4)):
        assert run_trial(LogisticRegression(), X, groups % 2, reporter=parameters, groups=groups, cv=cv) < 0.65


@pytest.mark.parametrize(
    ("model", "parameters", "expected"),
    [
        (Ridge(), {"n_features": 16.0}, {"n_features": 16}),
        (Ridge(), {"n_features": 1.0, "accumulation_steps": 1.0}, {"n_features": 1.0, "accumulation_steps": 1}),
        (DecisionTreeRegressor(), {"max_depth": 1.0, "max_features": 1.0}, {"max_depth": 1, "max_features": 1.0}),
        (SVR(), {"kernel": {"_name": "poly", "degree": np.float64(2)}}, {"kernel": "poly", "degree": 2}),
        (SVR(), {"model": {"_name": "svm", "C": 0.5}, "size": {"_name": "big", "n_features": 4.0}}, {"C": 0.5}),
        (Ridge(), {"model": {"_name": "linear", "random_state": 7.0}}, {"model": "linear", "random_state": 7}),
    ],
)
def test_parameters_arrive_as_they_were_meant(rng, model, parameters, expected):
    seen = {}

    def scorer(fitted, X, y):
        seen.update(fitted[1].get_params() | fitted[0].get_params())
        return 1.0

    X = rng.normal(size=(40, 20))
    run_trial(pipeline(model), X, X[:, 0], reporter=LocalReporter(parameters), scoring=scorer, cv=2)
    assert {name: repr(seen[name]) for name in expected} == {name: repr(value) for name, value in expected.items()}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alhpa": 1}, "Unknown parameter 'alhpa'. Did you mean 'alpha'"),
        ({"choice": {"_name": "a", "depth": 3}}, "Unknown parameter 'depth'"),
        ({"random_state": 1}, "could mean"),
        ({"alpha": -1}, "'alpha' parameter"),
    ],
)
def test_a_bad_parameter_is_named_and_fails_the_trial(planted, parameters, message):
    reporter = LocalReporter(parameters)
    with pytest.raises(ValueError, match=message):
        run_trial(pipeline(), *planted, reporter=reporter)
    assert math.isnan(reporter.result)


def test_nan_never_wins_and_tuners_get_plain_floats(planted):
    trials, study = [], optuna.create_study(direction="maximize")
    for score in (np.float32(math.nan), torch.tensor(0.6), np.float64(0.9)):
        arguments = {"X": planted[0][:50], "y": planted[1][:50], "cv": 2, "scoring": lambda *_, score=score: score}
        trials.append(LocalReporter())
        assert type(run_trial(pipeline(), reporter=trials[-1], **arguments)) is float
        study.optimize(lambda t, a=arguments: run_trial(pipeline(), reporter=OptunaReporter(t, {}), **a), 1)
    assert best_trial(trials).result == study.best_value == 0.9
    assert study.trials[0].state == optuna.trial.TrialState.FAIL
    with pytest.raises(ValueError, match="all failed or scored NaN"):
        best_trial(trials[:1])


def test_a_pruned_trial_stops_after_its_fold(planted, fits):
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.ThresholdPruner(lower=2))
    study.optimize(lambda trial: run_trial(pipeline(), *planted, reporter=OptunaReporter(trial, {})), 1)
    assert (study.trials[0].state, len(fits)) == (optuna.trial.TrialState.PRUNED, 1)


def test_a_trial_that_has_run_all_its_folds_is_not_pruned(planted):
    pruner = optuna.pruners.ThresholdPruner(lower=2, n_warmup_steps=1)  # it would prune from the second fold on
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(lambda trial: run_trial(pipeline(), *planted, cv=2, reporter=OptunaReporter(trial, {})), 1)
    assert study.trials[0].state == optuna.trial.TrialState.COMPLETE


def test_three_fits_report_to_one_optuna_trial_without_repeating_a_step(planted):
    study = optuna.create_study(direction="maximize")
    trial, losses = study.ask(), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for fold in np.array_split(np.arange(400), 3):
            callback = TrialCallback(OptunaReporter(trial))
            selector = GradientFeatureSelector(3).fit(planted[0][fold], planted[1][fold], callbacks=[callback])
            losses += [-record["loss"] for record in selector.history_]
    assert study.trials[0].intermediate_values == dict(enumerate(losses))


def test_the_default_and_nested_spaces_become_optuna_suggestions():
    nested = [{"_name": "rbf"}, {"_name": "poly", "degree": {"_type": "randint", "_value": [2, 4]}}]
    space, study = search_space(30) | {"kernel": {"_type": "choice", "_value": nested}}, optuna.create_study()
    draws = pd.json_normalize([suggest(study.ask(), space) for _ in range(80)])
    assert draws.selector__n_features.between(2, 30).all()
    assert set(draws["kernel.degree"].dropna()) == {2, 3}
    assert 0.01 <= suggest(optuna.create_study().ask())["selector__n_features"] <= 1


@pytest.mark.slow
def test_the_cache_serves_other_counts_and_models_and_nothing_else(planted, tmp_path, fits):
    X, y = planted

    def score(X=X, y=y, groups=None, cache=tmp_path, **parameters):
        fits.clear()
        cv = [(np.arange(300), np.arange(300, 400))]
        return run_trial(pipeline(), X, y, reporter=LocalReporter(parameters), cv=cv, groups=groups, cache=cache), len(
            fits
        )

    assert score()[1] == 1
    assert score(n_features=5, alpha=9.0) == (score(n_features=5, alpha=9.0, cache=None)[0], 0)
    changes = [
        {"X": X + np.eye(400, 12)},
        {"y": y[::-1]},
        {"groups": np.arange(400) // 2},
        {"effort": 2},
        {"keep": [5]},
    ]
    assert [score(**change)[1] for change in [*changes, {"n_features": "auto"}]] == [1] * 6
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert [score()[1], score()[1]] == [1, 0]


def test_concurrent_trials_rank_each_fold_once(planted, tmp_path, fits):
    with ThreadPoolExecutor(4) as pool:
        scores = set(pool.map(lambda _: run_trial(pipeline(), *planted, cv=2, cache=tmp_path), range(4)))
    assert (len(scores), len(fits)) == (1, 2)


WORKER = """
import sys, numpy as np, optuna
from sklearn.linear_model import Ridge
from gradselect.tuning import OptunaReporter, run_trial, search_space

X = np.random.default_rng(0).normal(size=(200, 30))
y = X[:, :5].sum(axis=1)
space = search_space(30) | {"alpha": {"_type": "loguniform", "_value": [0.1, 1e4]}}
study = optuna.load_study(study_name="s", storage=sys.argv[1], pruner=optuna.pruners.MedianPruner(2))
study.optimize(lambda t: run_trial(Ridge(), X, y, reporter=OptunaReporter(t, space), cache=sys.argv[2]), 15)
"""


@pytest.mark.slow
def test_two_processes_share_a_pruned_sqlite_study_and_its_rankings(tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    study = optuna.create_study(study_name="s", storage=storage, direction="maximize")
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, storage, tmp_path / "cache"]) for _ in range(2)]
    assert [worker.wait(200) for worker in workers] == [0, 0]
    assert len(study.trials) == 30
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert study.best_value > 0.9
    assert 5 <= sum(not path.suffix for path in (tmp_path / "cache").iterdir()) <= 10


@pytest.mark.slow
def test_a_study_with_two_objectives_runs_without_pruning(planted):
    study = optuna.create_study(directions=["maximize", "minimize"], pruner=optuna.pruners.ThresholdPruner(lower=2))
    study.optimize(lambda trial: (run_trial(pipeline(), *planted, reporter=OptunaReporter(trial, {})), 3), 1)
    assert study.trials[0].values == [run_trial(pipeline(), *planted, reporter=LocalReporter()), 3]


def test_a_retried_trial_s_steps_start_at_zero(planted):
    def objective(trial):
        for _ in range(2):
            run_trial(pipeline(), *planted, cv=2, reporter=OptunaReporter(trial, {}))
        return 1.0 if trial.number else math.nan

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
    study.optimize(objective, 1)
    study.enqueue_trial({}, user_attrs=study.trials[0].user_attrs)  # as Optuna's retry callbacks do
    study.optimize(objective, 1)
    assert [list(trial.intermediate_values) for trial in study.trials] == [[0, 1, 2, 3]] * 2


def test_a_range_of_counts_from_one_gets_a_warning_that_nni_reads_it_otherwise():
    space = {"selector__n_features": {"_type": "quniform", "_value": [1, 9, 1]}}
    with pytest.warns(GradSelectWarning, match="count of 1 as 1.0, .* keeps every column"):
        assert suggest(optuna.trial.FixedTrial({"selector__n_features": 1}), space) == {"selector__n_features": 1}
