"""A 30-trial search with and without the cache, and GradientFeatureSelectorCV against RFECV.

search.py [TABLE.npz...]
"""

import sys
import tempfile
import time
from pathlib import Path

import optuna
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split
from tables import Table, built_in, read

from gradselect import GradientFeatureSelectorCV
from gradselect.tuning import OptunaReporter, run_trial, search_space


def search(training: Table, cache: str | None) -> tuple[float, list[float]]:
    space = search_space(training.X.shape[1]) | {"alpha": {"_type": "loguniform", "_value": [0.01, 100]}}
    del space["selector__model"]
    study, start = (
        optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0)),
        time.perf_counter(),
    )
    model = RidgeClassifier()
    study.optimize(
        lambda t: run_trial(model, training.X, training.y, reporter=OptunaReporter(t, space), cv=3, cache=cache), 30
    )
    return time.perf_counter() - start, [trial.value for trial in study.trials]


def against_rfecv(training: Table, seed: int) -> None:
    X, X_test, y, y_test = train_test_split(
        training.X, training.y, test_size=0.3, stratify=training.y, random_state=seed
    )
    forest = RandomForestClassifier(random_state=0)
    for chooser in (GradientFeatureSelectorCV(forest, random_state=0), RFECV(forest, step=0.1)):
        start = time.perf_counter()
        chooser.fit(X, y)
        seconds, score = time.perf_counter() - start, chooser.score(X_test, y_test)
        print(f"{training.name}, {type(chooser).__name__}: {seconds:.1f} s, {chooser.n_features_} columns, {score:.1%}")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for table in [read(Path(name)) for name in sys.argv[1:]] or built_in()[:1]:
        with tempfile.TemporaryDirectory() as folder:
            (cached, scores), (plain, plain_scores) = search(table, folder), search(table, None)
        print(
            f"{table.name}, 30 trials: {cached:.1f} s cached, {plain:.1f} s not; same scores: {scores == plain_scores}"
        )
        against_rfecv(table, seed=0)
