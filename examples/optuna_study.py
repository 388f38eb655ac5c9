"""Tune the number of columns and a support vector machine together. It needs the optuna extra."""

import tempfile

import numpy as np
import optuna
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from gradselect import GradientFeatureSelector
from gradselect.tuning import OptunaReporter, run_trial, search_space

X, y = load_digits(return_X_y=True)

# Start from the selector's default search space, and add the model's parameter C.
space = search_space(X.shape[1])
space["model__C"] = {"_type": "loguniform", "_value": [0.1, 100]}

study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner())
with tempfile.TemporaryDirectory() as cache:  # the trials share each fold's ranking through this folder

    def objective(trial: optuna.Trial) -> float:
        return run_trial(SVC(), X, y, reporter=OptunaReporter(trial, space), cv=3, cache=cache)

    study.optimize(objective, n_trials=15)
print(f"Accuracy {study.best_value:.1%} with {study.best_params}")

# Fit a selector with the best settings on all rows.
best_settings = {}
for name, value in study.best_params.items():
    if name.startswith("selector__"):
        best_settings[name.removeprefix("selector__")] = value
selector = GradientFeatureSelector(**best_settings, random_state=0).fit(X, y)
best_first = np.argsort(selector.ranking_)
print("Kept, best first:", best_first[: selector.n_features_].tolist())
