"""Time a search of 30 trials with and without the cache, and compare GradientFeatureSelectorCV with RFECV.

It takes the paths of tables of compare.py that have classes. Without any, it uses a generated table.
"""

import argparse
import tempfile
from pathlib import Path

import optuna
from harness import wall_timed
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import RidgeClassifier
from tables import Table, built_in_tables, read_table, splits_of

from gradselect import GradientFeatureSelectorCV
from gradselect.tuning import OptunaReporter, run_trial, search_space

N_TRIALS = 30


def search(table: Table, cache: str | None) -> list[float]:
    """Search at random for the number of columns and a ridge classifier's penalty. Return the trials' scores."""
    space = search_space(table.X.shape[1])
    space["alpha"] = {"_type": "loguniform", "_value": [0.01, 100]}
    del space["selector__model"]

    def objective(trial: optuna.Trial) -> float:
        reporter = OptunaReporter(trial, space)
        return run_trial(RidgeClassifier(), table.X, table.y, reporter=reporter, cv=3, cache=cache)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, N_TRIALS)
    return [trial.value for trial in study.trials]


def print_cache_gain(table: Table) -> None:
    """Print the time of the same search with and without a cache, and whether its scores are the same."""
    with tempfile.TemporaryDirectory() as folder:
        cached_scores, cached_seconds = wall_timed(search, table, folder)
    plain_scores, plain_seconds = wall_timed(search, table, None)
    print(
        f"{table.name}, {N_TRIALS} trials: {cached_seconds:.1f} s cached, {plain_seconds:.1f} s not; "
        f"same scores: {cached_scores == plain_scores}"
    )


def print_against_rfecv(table: Table) -> None:
    """Print the time, count and test accuracy of both ways to choose columns for a random forest."""
    split = splits_of(table)[0]
    forest = RandomForestClassifier(random_state=0)
    for selector in (GradientFeatureSelectorCV(forest, random_state=0), RFECV(forest, step=0.1)):
        _, seconds = wall_timed(selector.fit, split.X, split.y)
        accuracy = selector.score(split.X_test, split.y_test)
        name = type(selector).__name__
        print(f"{table.name}, {name}: {seconds:.1f} s, {selector.n_features_} columns, {accuracy:.1%}")


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    tables = [read_table(path) for path in parser.parse_args().paths]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for table in tables or built_in_tables()[:1]:
        print_cache_gain(table)
        print_against_rfecv(table)


if __name__ == "__main__":
    main()
