"""Tune the number of columns and a support vector machine together. It needs the optuna extra."""

import tempfile

import optuna
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from gradselect.tuning import OptunaReporter, make_model, run_trial, search_space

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

# Fit the best trial's pipeline on all rows.
model = make_model(SVC(), study.best_params).fit(X, y)
print("Kept, best first:", ", ".join(model["selector"].summary().query("kept")["name"]))
