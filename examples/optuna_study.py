"""Tune the number of columns and an SVM with Optuna. All trials share each fold's ranking."""

import tempfile

import numpy as np
import optuna
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from gradselect import GradientFeatureSelector
from gradselect.tuning import OptunaReporter, run_trial, search_space

X, y = load_digits(return_X_y=True)
space = search_space(X.shape[1]) | {"model__C": {"_type": "loguniform", "_value": [0.1, 100]}}
study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner())
with tempfile.TemporaryDirectory() as cache:
    study.optimize(lambda trial: run_trial(SVC(), X, y, reporter=OptunaReporter(trial, space), cv=3, cache=cache), 15)

best = {name.removeprefix("selector__"): value for name, value in study.best_params.items() if "selector__" in name}
selector = GradientFeatureSelector(**best, random_state=0).fit(X, y)
print(f"Accuracy {study.best_value:.1%} with {study.best_params}")
print("Kept, best first:", np.argsort(selector.ranking_)[: selector.n_features_].tolist())
